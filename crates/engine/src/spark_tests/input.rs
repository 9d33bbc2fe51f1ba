//! Spark's functions and casts, as a view in Spark SQL has them in DuckDB. Each row of the tables of functions gets its
//! cases from its signature, so none can be without one.

use compiler::syntax::spark::functions::{self, Row, is_among};
use compiler::syntax::spark::{Catalog, translate};
use db::Connection;

use super::*;

/// For each letter of a signature, several ways to call it. Each has an argument for the letter's first use, its
/// second, and so on.
const BY_LETTER: [(char, &[&str]); 20] = [
    ('s', &["s | u | u2"]),
    ('i', &["k | k2 | k"]),
    ('f', &["x | x2"]),
    ('n', &["i", "m", "x"]),
    ('d', &["d | d2", "z | t"]),
    ('t', &["t | t2", "z | z2"]),
    ('I', &["i | i2"]),
    ('D', &["m | m2", "i | i2"]),
    ('B', &["o"]),
    ('a', &["a"]),
    ('m', &["p"]),
    ('k', &["2 | 3"]),
    ('x', &["i | i2", "a | a2"]),
    ('u', &["i | m", "x | x2", "a | a2"]),
    ('r', &[r"'a.*'", r"'b$'", r"'^\\s'", r"'(?i)HELLO\\b'"]),
    ('R', &["','", r"'a+|\\d'"]),
    ('p', &["'yyyy-MM-dd HH:mm:ss.SSS'", "'yy M d D EEE MMM hh a'"]),
    ('T', &["t | t2", "z | z2", "d | d2"]),
    ('N', &["t"]),
    ('c', &["','"]),
];

/// Where those do not fit: names, a signature, and the lists of arguments with ` ; ` between them.
const BY_ROW: [Row; 24] = [
    ("if", "xuu", "b, i, m"),
    ("nullif", "xx", "i, k ; a, a2"),
    ("make_date", "iii", "2024, k, k2"),
    ("to_date", "d", "e ; z"),
    ("unix_date", "d", "d"),
    ("count", "", "*"),
    ("array_join", "ac", "sa, ','"),
    ("sequence", "II", "k, k2"),
    ("sequence", "III", "k, k2, y"),
    ("flatten", "a", "aa"),
    ("array_join", "as", "sa, u"),
    ("array_min array_max sort_array array_sort array_distinct", "a", "a ; sa ; aa"),
    ("sort_array", "ax", "a, false"),
    ("array_contains array_position array_remove array_append array_prepend", "ax", "a, k ; aa, a"),
    ("[] element_at try_element_at map_contains_key", "mx", "p, u"),
    ("map_from_arrays", "aa", "a, a2"),
    ("count_if bool_and every bool_or some any", "x", "b"),
    ("max_by min_by", "xx", "s, id ; id, struct(a, id)"),
    ("percentile", "fa", "v, array(0.25, 0.5)"),
    ("percentile", "fn", "v, 0.25"),
    ("collect_list array_agg first first_value any_value last last_value", "x", "k"),
    ("collect_set", "x", "g"),
    ("lag lead", "xi", "s, 2"),
    ("lag lead", "xix", "i, 2, 9"),
];

/// What takes more than a row.
const OTHERS: &str = r"
    i + i2 ; i - i2 ; i * i2 ; i / i2 ; i % i2 ; y + y2 ; y * 2 ; l + i ; mod(l, k) ; m + m2 ; m * m2 ; m / m2 ; m % m2 ; w + w2 ; w * w2 ; w * m ; w * i
    x + x2 ; x * x2 ; x / x2 ; x % x2 ; f + f2 ; f / f2 ; f * m ; n + 1 ; i & i2 ; i | i2 ; i ^ i2 ; ~i ; i DIV k
    x = x2 ; x < x2 ; s < s2 ; f = m ; n = i ; e < d ; d < t ; t < z ; d = z ; i IN (i2, k) ; i BETWEEN k AND i2 ; b AND b2 ; i <=> k
    a = a2 ; a < a2 ; a >= a2 ; a <=> a2 ; aa < aa2 ; r = r2 ; r < r2 ; a IN (a2, array(1)) ; a BETWEEN a2 AND array(2)
    s LIKE 'a%' ; s LIKE 'ab_' ; s LIKE 'a\\%%' ; s ILIKE 'É%' ; s || u ; a || a2 ; r.f ; p['a'] ; struct(i, s) ; named_struct('f', i) ; map('a', i, 'b', k)
    d + k ; d + INTERVAL 1 MONTH ; d + INTERVAL 2 HOURS ; t + INTERVAL 1 DAY ; z + INTERVAL 1 DAY ; z - INTERVAL 1 DAY ; z + INTERVAL 1 HOUR ; z + INTERVAL 1 MONTH
    t + negative(INTERVAL 1 DAY) ; t + (t - t2) ; z + (z - z2) ; t + (d - d2) ; coalesce(t, z)
    concat(s, i) ; concat(o, o2) ; concat_ws(u, s, sa) ; sha2(s, 256) ; split(s, '') ; round(i, -1) ; round(m) ; round(m, 2) ; round(x) ; round(x, 2) ; round(x, -1)
    trunc(d, 'week') ; trunc(z, 'mm') ; date_trunc('day', z) ; date_trunc('hour', z) ; date_trunc('minute', z) ; date_trunc('month', t) ; date_trunc('hour', t) ; date_trunc('millisecond', z)
    date_part('year', d) ; datepart('second', t) ; regexp_replace(s, '(a)+', '<$1>') ; regexp_replace(s, 'a*', '') ; regexp_extract(s, '([a-z])(x)?', 2) ; regexp_extract_all(s, '(a)|,')
    transform(a, item -> item + k) ; transform(a, (item, at) -> at) ; filter(a, item -> item > k) ; exists(a, item -> item > 1) ; forall(a, item -> item > 0)
    to_date(e, 'yyyy-MM-dd') ; to_date(e, 'yyyy-M-d') ; to_date(e, 'yyyyMMdd') ; to_date(e, 'y/M/d') ; to_date(t, 'yyyy') ; to_timestamp(e, 'yyyy-MM-dd HH:mm:ss')
    to_timestamp(e, 'yyyy-MM-dd hh:mm:ss') ; unix_timestamp(e, 'yyyy-MM-dd HH:mm:ss') ; to_unix_timestamp(e, 'yyyy-MM-dd') ; w * w2 * w ; (w + w + w + w + w + w + w + w + w + w) * w2
    aggregate(a, 0, (total, item) -> total + item) ; reduce(a, k, (total, item) -> total * item)";

const TYPES: [&str; 11] = [
    "BOOLEAN",
    "TINYINT",
    "INT",
    "BIGINT",
    "DECIMAL(9,2)",
    "FLOAT",
    "DOUBLE",
    "STRING",
    "DATE",
    "TIMESTAMP_NTZ",
    "TIMESTAMP",
];

/// The columns that can be cast to the types from one position in [`TYPES`] to another.
const CASTS: [(&str, usize, usize); 4] = [("b y i l m w f x n", 0, 7), ("e d t z", 7, 10), ("z", 2, 3), ("o", 7, 7)];

/// Each must be refused by a message with these words.
const REFUSED: [(&str, &str); 2] = [
    ("CAST(f AS STRING | TRY_CAST(f AS STRING | CAST(x AS STRING | TRY_CAST(x AS STRING", "to VARCHAR"),
    ("TRY_CAST(e AS TIMESTAMP", "try_cast of VARCHAR"),
];

const KNOWN: [Known; 4] = [
    ("m / m2", "true", "`/` and `avg` of decimals"),
    ("w + w2 | w * m | w * i", "0.000000000000000001 IN (w, w2)", "Rounded to fit 38 digits"),
    ("rlike( | regexp( | regexp_like( | regexp_substr(", "s = 'ab' || chr(10)", "Also before a final line break"),
    ("CAST(o AS | TRY_CAST(o AS", r"o = '\x00\xFF'", "that is not UTF-8"),
];

fn argument_lists(name: &str, signature: &str, is_aggregate: bool) -> Vec<String> {
    if let Some((.., lists)) = BY_ROW.iter().find(|(names, own, _)| is_among(name, names) && *own == signature) {
        return lists.split(" ; ").map(String::from).collect();
    }
    let letters: Vec<char> = signature.trim_end_matches('*').chars().collect();
    let ways = |letter: char| match letter {
        'f' if is_aggregate => &["v | v2"][..],
        'n' if is_aggregate => &["k", "m", "v"],
        _ => {
            BY_LETTER
                .iter()
                .find(|(own, _)| *own == letter)
                .unwrap_or_else(|| panic!("{name} has the letter {letter}"))
                .1
        }
    };
    let list = |way: usize| {
        let argument = |(position, letter): (usize, &char)| {
            let earlier = letters[..position].iter().filter(|own| *own == letter).count();
            ways(*letter)[way % ways(*letter).len()].split(" | ").nth(earlier).unwrap().to_owned()
        };
        compiler::sql::list(letters.iter().enumerate(), argument)
    };
    (0..letters.iter().map(|letter| ways(*letter).len()).max().unwrap_or(1)).map(list).collect()
}

/// Each with whether it is an aggregate.
fn all_expressions() -> Vec<(String, bool)> {
    // Their values depend on the time or on the query's groups, or are intervals, which `OTHERS` adds to a time.
    let is_compared = |(names, signature, _): &&Row| {
        !names.starts_with("current_") && !names.starts_with("grouping") && *signature != "V"
    };
    let calls = |rows: &'static [Row], is_aggregate: bool, call: fn(&str, &str) -> String| {
        let each = move |(names, signature, _): &'static Row| {
            names.split(' ').flat_map(move |name| {
                argument_lists(name, signature, is_aggregate)
                    .into_iter()
                    .map(move |own| (call(name, &own), is_aggregate))
            })
        };
        rows.iter().filter(is_compared).flat_map(each)
    };
    let plain: fn(&str, &str) -> String = |name, arguments| match arguments.split_once(", ").filter(|_| name == "[]") {
        Some((value, index)) => format!("{value}[{index}]"),
        None => format!("{name}({arguments})"),
    };
    let mut all: Vec<(String, bool)> =
        calls(functions::SCALARS, false, plain).chain(calls(functions::AGGREGATES, true, plain)).collect();
    all.extend(calls(functions::FIELDS, false, |name, value| format!("extract({name} FROM {value})")));
    all.extend(calls(functions::WINDOWS, false, |name, own| {
        format!("{name}({own}) OVER (PARTITION BY g ORDER BY k, id)")
    }));
    let casts = CASTS.iter().flat_map(|(columns, first, last)| {
        let to_all = move |column| {
            TYPES[*first..=*last]
                .iter()
                .flat_map(move |ty| ["CAST", "TRY_CAST"].map(|cast| format!("{cast}({column} AS {ty})")))
        };
        columns.split(' ').flat_map(to_all)
    });
    let named = functions::CASTS
        .iter()
        .map(|(name, _)| format!("{name}({})", if ["date", "timestamp"].contains(name) { "d" } else { "k" }));
    let units =
        functions::UNITS.iter().flat_map(|(names, _)| names.split(' ')).map(|unit| format!("date_trunc('{unit}', d)"));
    let ranks = ["x", "a", "r DESC", "aa NULLS LAST"]
        .map(|order| format!("id * 10 + rank() OVER (PARTITION BY g ORDER BY {order})"));
    let others = OTHERS.lines().flat_map(|line| line.trim().split(" ; ")).chain([
        "CAST(i AS TIMESTAMP)",
        "CAST(z AS DOUBLE)",
        "CAST(s AS BINARY)",
        "CAST(array(x) AS ARRAY<INT>)",
    ]);
    let others = others.filter(|text| !text.is_empty()).map(String::from);
    all.extend(casts.chain(named).chain(units).chain(ranks).chain(others).map(|text| (text, false)));
    all.dedup();
    all
}

struct Lookup<'a>(&'a Connection, usize);

impl Catalog for Lookup<'_> {
    fn describe(&mut self, query: &str) -> Result<Vec<(String, String)>, String> {
        self.1 += query.len();
        let fields = self.0.describe(query).map_err(|error| error.to_string())?;
        Ok(fields.into_iter().map(|field| (field.name, field.type_name)).collect())
    }

    fn has_macro(&mut self, _: &[String]) -> bool {
        false
    }
}

#[test]
fn every_special_function_has_a_case() {
    let called: String = all_expressions().into_iter().map(|(text, _)| format!(" {text}")).collect();
    let mut mapped = names_matched_in(include_str!("../../../compiler/src/syntax/spark/call.rs"));
    assert!(mapped.len() > 20, "{mapped:?}");
    mapped.retain(|name| !called.contains(&format!(" {name}(")));
    assert!(mapped.is_empty(), "no case calls {mapped:?}");
}

#[test]
fn what_duckdb_binds_for_a_long_sum_grows_with_its_length() {
    let session = session();
    let bound = |terms: usize| {
        let mut lookup = Lookup(session.connection(), 0);
        let sum = ["i", "m", "l * 2", "x"].iter().cycle().take(terms).copied().collect::<Vec<&str>>().join(" + ");
        crate::transaction::with_stack(|| translate(&format!("SELECT {sum} FROM awkward"), &mut lookup)).unwrap();
        lookup.1
    };
    assert!(bound(390) <= 10 * bound(39));
}

#[test]
#[ignore = "needs Spark"]
fn duckdb_gives_sparks_values() {
    let (mut session, mut cases, mut surprises) = (session(), Vec::new(), String::new());
    for (text, is_aggregate) in all_expressions().into_iter().filter(|(text, _)| is_chosen(text)) {
        let (spark, size) = query_for(&text, is_aggregate);
        let refusal = REFUSED.iter().find(|(starts, _)| starts.split(" | ").any(|start| text.starts_with(start)));
        match (translate(&spark, &mut Lookup(session.connection(), 0)), refusal) {
            (Err(error), Some((_, words))) if error.message.contains(words) => {}
            (Ok(duckdb), None) => cases.push(Case { text, duckdb, spark, size }),
            (outcome, _) => surprises += &format!("{text}: {:?}\n", outcome.map_err(|error| error.message)),
        }
    }
    assert!(surprises.is_empty(), "{surprises}");
    assert_no_differences(&mut session, &cases, &[], (&KNOWN, include_str!("../../../../docs/spark-sql.md")));
}
