//! DuckDB's functions and casts, as compiled programs have them in Spark SQL.

use std::collections::{BTreeMap, BTreeSet};

use compiler::sql::{Dialect, Spark, query_in};

use super::*;
use crate::bind::{Binder, Inputs, ObjectName, TableCopy, columns_of};

/// `names: arguments ; arguments` calls each function with each list. Any other line is expressions with ` ; ` between.
const SCALARS: &str = r"
    i + i2 ; i - i2 ; i * i2 ; i / i2 ; i // i2 ; i % i2 ; y + y2 ; l + l2 ; l * k ; l // k ; l % k ; -i ; +i ; -m ; -x
    m + m2 ; m - i ; m * m2 ; m / m2 ; m % m2 ; w + w2 ; w * m ; x + x2 ; x - x2 ; x * x2 ; x / x2 ; x % x2 ; f + f2 ; f * f2 ; f / f2
    x ** x2 ; x ^ k ; i & i2 ; i | i2 ; ~i ; xor(i, i2) ; TRY(i + i2) ; TRY(i - i2) ; TRY(i * i2) ; TRY(i % i2)
    x = x2 ; x < x2 ; s < s2 ; f = x ; m = x ; i IN (i2, k) ; d < t ; t < z ; d = z ; o < o2 ; b AND b2 ; b OR b2 ; nullif(i, k) ; coalesce(m, i)
    a = a2 ; a < a2 ; a >= a2 ; a <> a2 ; a IS DISTINCT FROM a2 ; a IN (a2, [1]) ; aa < aa2 ; r = r2 ; r < r2 ; sa <= sa2
    abs ceil ceiling floor round trunc sign: i ; m ; x ; f
    round: m, 1 ; m, -1 ; i, -1 ; x, 2 ; x, -2 ; f, 1 ; x, k ; x, 20
    acos asin atan cbrt cos sin tan tanh degrees radians exp ln log log10 log2 sqrt isfinite isinf isnan: x
    atan2 pow power log: x, x2
    pi() * x
    least greatest: i ; i, i2 ; x, x2 ; s, s2 ; a, a2 ; d, d2
    upper lower reverse length len char_length strlen ascii md5 sha1 sha256 trim ltrim rtrim: s
    octet_length md5 sha1 sha256: o
    trim ltrim rtrim starts_with prefix ends_with suffix contains instr strpos concat: s, u
    s ^@ u ; position(u IN s) ; s || u ; a || a2 ; o || o2 ; concat(s, i, d) ; concat_ws(u, s, s2)
    s LIKE u ; s NOT LIKE u ; s ILIKE u ; s NOT ILIKE u ; s ILIKE s2 ; s LIKE 'a\%%' ESCAPE '\' ; s LIKE 'ab_'
    replace translate: s, u, u2
    repeat left right substring substr: s, k
    substring substr: s, k, k2 ; s, 2, 3
    lpad rpad: s, k, u
    string_split split: s, ',' ; s, 'aa' ; s, '.'
    split_part: s, ',', 2 ; s, 'a', -1 ; s, ',', 9
    regexp_matches regexp_full_match regexp_extract: s, 'a.*' ; s, 'b$' ; s, '^\s' ; s, '\w+' ; s, '(?i)É|hello' ; s, 'ab.' ; s, '\d{2}|x' ; s, 'a\b'
    regexp_extract: s, '(a)(x)?', 2 ; s, '([a-z])(\d+)', 1
    regexp_replace: s, '[a,]', '+', 'g' ; s, 'a+', '', 'g' ; s, 'a*', '-', 'g' ; s, '|b', '-', 'g' ; s, '\b', '-', 'g'
    regexp_matches: s, u ; s, '[[:alpha:]]'
    d + k ; k + d ; d - k ; d - d2 ; d + INTERVAL 1 MONTH ; t + INTERVAL 1 DAY ; t - INTERVAL '1 day 2 hours' ; t + to_minutes(k) ; t + to_years(k)
    z + INTERVAL 1 DAY ; z - INTERVAL 1 DAY ; z + INTERVAL 1 HOUR ; z + to_months(k) ; z - INTERVAL '1 day 2 hours'
    year quarter month day dayofmonth dayofyear dayofweek weekday isodow week weekofyear isoyear hour minute second microsecond epoch last_day: d ; t ; z
    date_part datepart: 'dow', t ; 'year', z
    date_trunc datetrunc: 'week', d ; 'month', t ; 'quarter', z ; 'day', z ; 'hour', t ; 'hour', z ; 'day', t ; 'minute', t ; 'second', t ; 'second', z
    date_diff datediff: 'day', d, d2 ; 'day', t, t2 ; 'day', z, z2 ; 'month', t, t2 ; 'year', z, z2
    strftime: d, '%Y-%m-%d %j %b %a %y' ; t, '%Y/%m/%d %H:%M:%S' ; z, '%d.%m. %H:%M'
    make_date(2024, k, k2) ; make_timestamptz(l % 100000000000000) ; to_timestamp(m) ; to_timestamp(v)
    [i, i2] ; list_value(s) ; struct_pack(f := i, g := s) ; r.f ; struct_extract(r, 'g') ; flatten(aa)
    length len array_length list_min list_max: a ; sa ; aa
    list_sort: a, 'ASC', 'NULLS FIRST' ; aa, 'ASC', 'NULLS LAST' ; a, 'DESC', 'NULLS LAST' ; a, 'DESC', 'NULLS FIRST' ; sa, 'ASC', 'NULLS LAST'
    list_aggr list_aggregate: a, 'max'
    contains list_contains list_position array_extract list_extract: a, k
    list_contains list_position: aa, a
    list_transform list_apply list_filter: a, lambda item: item > k
    range generate_series: k ; k, k2
    CASE WHEN i > 0 THEN error('positive') ELSE i END";

const AGGREGATES: &str = r"
    count(*) ; count(DISTINCT k) ; sum(DISTINCT k) ; sum(l) FILTER (k > 0)
    count min max: i ; x ; s ; a ; r ; z
    sum: i ; l ; m ; v ; b
    fsum kahan_sum avg mean favg median var_pop var_samp variance stddev stddev_pop stddev_samp: v
    avg: m ; k
    median: m ; k
    count_if countif bool_and bool_or: b
    bit_and bit_or bit_xor: i
    mode(g) ; any_value(g) ; quantile_cont(v, 0.25)
    covar_pop covar_samp corr regr_slope regr_count regr_avgx regr_avgy regr_sxx regr_sxy regr_syy: v, v2
    arg_min argmin min_by arg_max argmax max_by: s, id
    string_agg listagg group_concat: s, ';' ORDER BY k, id ; u ORDER BY x DESC NULLS FIRST, id
    list array_agg first arbitrary last: k ORDER BY s DESC, id ; id ORDER BY a, id";

const WINDOWS: &str = r"
    row_number() ; rank() ; dense_rank() ; rank_dense() ; percent_rank() ; cume_dist() ; ntile(3) ; lag(s) ; lead(i, 2, 9)
    first_value(m) ; last_value(b IGNORE NULLS) ; nth_value(s, 2) ; sum(m) ; count(b) ; avg(v)";

const TYPES: [&str; 11] = [
    "BOOLEAN",
    "TINYINT",
    "INTEGER",
    "BIGINT",
    "DECIMAL(9,2)",
    "FLOAT",
    "DOUBLE",
    "VARCHAR",
    "DATE",
    "TIMESTAMP",
    "TIMESTAMPTZ",
];

/// Each with the columns that can be cast to the types from one position in [`TYPES`] to another.
const CASTS: [(&str, usize, usize); 4] =
    [("b y i l m w f x n", 0, 7), ("e d t z", 7, 10), ("o a r", 7, 7), ("s", 7, 7)];

/// Each must be refused by a message with these words.
const REFUSED: [(&str, &str); 5] = [
    (
        "CAST(f AS VARCHAR | CAST(x AS VARCHAR | CAST(z AS VARCHAR | CAST(o AS | CAST(a AS VARCHAR | CAST(r AS",
        "to VARCHAR",
    ),
    ("CAST(s AS BLOB", "to BLOB"),
    ("median(m)", "the aggregate median"),
    ("regexp_matches(s, u) | regexp_matches(s, '[[", "the function regexp_matches"),
    ("z - INTERVAL '1 day 2 hours'", "both days and hours"),
];

const KNOWN: [Known; 1] = [(
    "CAST(e AS | TRY_CAST(e AS",
    "e IN ('24-02-03', ' 2024-02-03 ', '2024-02-03 24:00:00', '2024-02-03 x', 'epoch', 'infinity')",
    "raises an error, also under `TRY_CAST`",
)];

fn expressions(lines: &str) -> Vec<String> {
    let of_line = |line: &str| match line.split_once(": ").filter(|(names, _)| !names.contains(['(', ';'])) {
        Some((names, lists)) => {
            names.split(' ').flat_map(|name| lists.split(" ; ").map(move |own| format!("{name}({own})"))).collect()
        }
        None => line.split(" ; ").map(String::from).collect::<Vec<String>>(),
    };
    lines.lines().map(str::trim).filter(|line| !line.is_empty()).flat_map(of_line).collect()
}

/// Each with whether it is an aggregate.
fn all_expressions() -> Vec<(String, bool)> {
    let casts = CASTS.iter().flat_map(|(columns, first, last)| {
        let to_all = move |column| {
            TYPES[*first..=*last]
                .iter()
                .flat_map(move |ty| ["CAST", "TRY_CAST"].map(|cast| format!("{cast}({column} AS {ty})")))
        };
        columns.split(' ').flat_map(to_all)
    });
    let others = [
        "CAST(a AS DOUBLE[])",
        "CAST([x] AS INTEGER[])",
        "CAST([n] AS INTEGER[])",
        "CAST(s AS BLOB)",
        "CAST(k AS UINTEGER)",
        "CAST(l AS HUGEINT)",
        "CAST({f: x, g: n} AS STRUCT(g INTEGER, f INTEGER))",
        "CAST('2024-02-03' AS DATE)",
        "TIMESTAMPTZ '2024-11-03 01:30:00'",
    ];
    let windows = expressions(WINDOWS).into_iter().map(|call| format!("{call} OVER (PARTITION BY g ORDER BY k, id)"));
    let ranks = ["x", "a", "r DESC"].map(|order| format!("id * 10 + rank() OVER (PARTITION BY g ORDER BY {order})"));
    let scalars =
        expressions(SCALARS).into_iter().chain(casts).chain(others.map(String::from)).chain(windows).chain(ranks);
    scalars.map(|text| (text, false)).chain(expressions(AGGREGATES).into_iter().map(|text| (text, true))).collect()
}

fn inputs(session: &Session) -> Inputs {
    let columns = columns_of(session.connection(), "awkward").unwrap();
    let table = TableCopy { name: ObjectName::new("db", "db", "main", "awkward"), columns, stands_for: None };
    Inputs { home: "db".into(), tables: vec![table], ..Inputs::default() }
}

/// The query in Spark SQL, or the refusal; and its plan as text.
fn compile(binder: &Binder, query: &str) -> (Result<String, String>, String) {
    let (bound, spark) = (binder.bind(query).unwrap_or_else(|why| panic!("{query}: {}", why.0)), Spark::default());
    let outputs: Vec<_> = ["part", "v"].map(String::from).into_iter().zip(bound.outputs).collect();
    let plan = format!("{:?}", bound.relation);
    let text = query_in(&spark, &spark.lowered(bound.relation), &outputs, &[], &|_| "awkward".to_owned());
    (spark.refusal().map_or(Ok(text), Err), plan)
}

/// Also gives the functions that they call, as typed and as bound.
fn cases(session: &Session) -> (Vec<Case>, BTreeSet<String>) {
    let (inputs, settings) = (inputs(session), BTreeMap::from([("TimeZone".to_owned(), ZONE.to_owned())]));
    let (binder, called) =
        (Binder::new(&inputs, &settings).unwrap(), regex::Regex::new(r#"function: "([^"]+)"|(\w+)\("#).unwrap());
    let (mut cases, mut names, mut surprises) = (Vec::new(), BTreeSet::new(), String::new());
    for (text, is_aggregate) in all_expressions().into_iter().filter(|(text, _)| is_chosen(text)) {
        let (duckdb, size) = query_for(&text, is_aggregate);
        let (compiled, plan) = compile(&binder, &duckdb);
        let refusal = REFUSED
            .iter()
            .find(|(starts, _)| starts.split(" | ").any(|start| text.replace("TRY_", "").starts_with(start)));
        match (compiled, refusal) {
            (Err(reason), Some((_, words))) if reason.contains(words) => {}
            (Ok(spark), None) => {
                names.extend(
                    called
                        .captures_iter(&(plan + &text))
                        .filter_map(|call| Some(call.get(1).or(call.get(2))?.as_str().to_owned())),
                );
                cases.push(Case { text, duckdb, spark, size });
            }
            (outcome, _) => surprises += &format!("{text}: {outcome:?}\n"),
        }
    }
    assert!(surprises.is_empty(), "{surprises}");
    (cases, names)
}

#[test]
fn every_mapping_has_a_case() {
    let sources = [
        include_str!("../../../compiler/src/sql/spark/function.rs"),
        include_str!("../../../compiler/src/sql/spark/aggregate.rs"),
    ];
    let lists = regex::Regex::new(r#"const (?:ALIKE|UNFRAMED)[^=]*=([^;]*);"#).unwrap();
    let listed = sources
        .iter()
        .flat_map(|source| lists.captures_iter(source))
        .map(|list| list[1].replace(['"', ',', '[', ']', '\\'], " "));
    let mut mapped: Vec<String> =
        listed.flat_map(|list| list.split_whitespace().map(String::from).collect::<Vec<_>>()).collect();
    mapped.extend(sources.iter().flat_map(|source| names_matched_in(source)));
    assert!(mapped.len() > 150, "{mapped:?}");
    // Only the rules call these, and `tests/suite/spark.rs` runs those.
    let (_, mut called) = cases(&session());
    called.extend(["signbit", "create_sort_key", "getvariable"].map(String::from));
    mapped.retain(|name| !called.contains(name));
    assert!(mapped.is_empty(), "no case calls {mapped:?}");
}

#[test]
#[ignore = "needs Spark"]
fn spark_gives_duckdbs_values() {
    let mut session = session();
    let (cases, _) = cases(&session);
    let settings = [("spark.sql.decimalOperations.allowPrecisionLoss", "false")];
    assert_no_differences(&mut session, &cases, &settings, (&KNOWN, include_str!("../../../../docs/spark.md")));
}
