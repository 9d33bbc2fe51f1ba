//! Holds both translations, to Spark SQL and from it, against a real Spark: every function and cast, over a table of
//! awkward values. Each row must give equal values on both engines, or fail on both. Spark is in the Python that
//! `OPENIVM_TEST_PYTHON` names. `OPENIVM_CASES=text` runs only the cases that hold that text.

mod awkward;
mod compiled;
mod input;

use std::collections::BTreeMap;
use std::process::Command;

use base64::Engine;
use chrono::DateTime;
use db::Value;
use serde_json::{Value as Json, json};

use self::awkward::{GROUP, ROWS, ZONE};
use crate::session::{Runner, Session};

/// One expression, as a query for each engine.
struct Case {
    text: String,
    duckdb: String,
    spark: String,
    /// How many rows one part of the table has.
    size: usize,
}

/// The query for an expression in either dialect, and the size of its parts.
fn query_for(expression: &str, is_aggregate: bool) -> (String, usize) {
    match () {
        _ if expression.contains(" OVER (") => (format!("SELECT g AS part, {expression} AS v FROM awkward"), GROUP),
        _ if is_aggregate => (format!("SELECT g AS part, {expression} AS v FROM awkward GROUP BY g"), GROUP),
        _ => (format!("SELECT id AS part, {expression} AS v FROM awkward"), 1),
    }
}

fn is_chosen(text: &str) -> bool {
    std::env::var("OPENIVM_CASES").map_or(true, |wanted| wanted.split(';').any(|part| text.contains(part)))
}

fn session() -> Session {
    let mut session = crate::database::Database::open(None, false, &[], &[]).unwrap().connect().unwrap();
    session.execute(&format!("SET TimeZone = '{ZONE}'; SET threads = 1; {}", awkward::create_table())).unwrap();
    session
}

/// For each part its values, or `None` if it failed.
type Answer = BTreeMap<u64, Option<Vec<Json>>>;

/// As Spark's `to_json` spells it.
fn as_json(value: &Value) -> Json {
    let time = |micros: i64, zone: &str| {
        DateTime::from_timestamp_micros(micros)
            .map_or(json!("out of range"), |own| json!(format!("{}{zone}", own.format("%Y-%m-%d %H:%M:%S%.6f"))))
    };
    let object = |fields: &mut dyn Iterator<Item = (String, &Value)>| {
        Json::Object(fields.map(|(name, own)| (name, as_json(own))).collect())
    };
    match value {
        Value::Null => Json::Null,
        Value::Boolean(flag) => json!(flag),
        Value::Integer(number) => i64::try_from(*number).map_or(json!(*number as f64), Json::from),
        Value::Double(number) if number.is_nan() => json!("NaN"),
        Value::Double(number) if number.is_infinite() => json!(if *number > 0.0 { "Infinity" } else { "-Infinity" }),
        Value::Double(number) => json!(number),
        Value::Decimal { digits, scale, .. } => json!(format!("{digits}e-{scale}").parse::<f64>().unwrap()),
        Value::Text(text) => json!(text),
        Value::Blob(bytes) => json!(base64::engine::general_purpose::STANDARD.encode(bytes)),
        Value::Date(days) => {
            json!(DateTime::from_timestamp(i64::from(*days) * 86_400, 0).map(|own| own.date_naive().to_string()))
        }
        Value::Timestamp(micros) => time(*micros, ""),
        Value::TimestampTz(micros) => time(*micros, "+0000"),
        Value::List(items) => items.iter().map(as_json).collect(),
        Value::Struct(fields) => object(&mut fields.iter().map(|(name, own)| (name.clone(), own))),
        Value::Map(entries) => {
            object(&mut entries.iter().map(|(key, own)| (as_json(key).to_string().replace('"', ""), own)))
        }
        other => json!(format!("{other:?}")),
    }
}

fn ask_duckdb(session: &mut Session, case: &Case) -> Answer {
    let mut answer = Answer::new();
    let mut run = |query: &str, answer: &mut Answer| {
        let rows = session.query_with(query, &[]).ok()?;
        for row in rows.collect::<Result<Vec<_>, _>>().ok()? {
            answer.entry(row.get(0).unwrap()).or_default().get_or_insert_default().push(as_json(&row.values()[1]));
        }
        Some(())
    };
    if run(&case.duckdb, &mut answer).is_none() {
        for part in 0..(ROWS / case.size) as u64 {
            let own = format!("WITH own AS MATERIALIZED (FROM awkward WHERE id // {} = {part}) ", case.size);
            run(&(own + &case.duckdb.replace("awkward", "own")), &mut answer)
                .unwrap_or_else(|| drop(answer.insert(part, None)));
        }
    }
    answer
}

/// `Err` for a query that Spark does not accept.
fn ask_spark(session: &mut Session, cases: &[Case], settings: &[(&str, &str)]) -> Vec<Result<Answer, String>> {
    let folder = tempfile::tempdir().unwrap();
    session.execute(&format!("COPY awkward TO '{}/t.parquet'", folder.path().display())).unwrap();
    let settings: BTreeMap<&str, &str> =
        settings.iter().copied().chain([("spark.sql.session.timeZone", ZONE)]).collect();
    let queries: Vec<(&String, usize)> = cases.iter().map(|case| (&case.spark, case.size)).collect();
    std::fs::write(folder.path().join("queries.json"), json!({"settings": settings, "queries": queries}).to_string())
        .unwrap();
    let mut python = Command::new(std::env::var("OPENIVM_TEST_PYTHON").expect("OPENIVM_TEST_PYTHON names a Python"));
    python.args(["-c", include_str!("ask_spark.py")]).current_dir(folder.path()).env("SPARK_LOCAL_IP", "127.0.0.1");
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answers: Vec<Vec<Json>> =
        serde_json::from_slice(&std::fs::read(folder.path().join("answers.json")).unwrap()).unwrap();
    let answer = |rows: Vec<Json>| {
        let mut answer = Answer::new();
        for row in rows {
            let own = answer.entry(row["part"].as_u64().ok_or_else(|| row["invalid"].to_string())?).or_default();
            if row["error"].is_null() {
                own.get_or_insert_default().push(row["v"].clone());
            }
        }
        Ok(answer)
    };
    answers.into_iter().map(answer).collect()
}

/// Doubles may differ in their last digits, and Spark spells a FLOAT with few. Spark leaves out the fields of a struct that are NULL.
fn is_same(a: &Json, b: &Json, is_float: bool) -> bool {
    match (a, b) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => {
            let [a, b] = [a, b].map(|number| number.as_f64().unwrap());
            (a - b).abs() <= 1e-12 * a.abs().max(b.abs()) || (is_float && a as f32 == b as f32)
        }
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b, is_float)),
        (Json::Object(ours), Json::Object(theirs)) => {
            ours.keys().chain(theirs.keys()).all(|key| is_same(&a[key], &b[key], is_float))
        }
        _ => a == b,
    }
}

/// A difference that stays: the start of its cases, a condition for the rows that have it, and words that the page of
/// the docs has for it.
type Known = (&'static str, &'static str, &'static str);

fn assert_no_differences(
    session: &mut Session,
    cases: &[Case],
    settings: &[(&str, &str)],
    (known, page): (&[Known], &str),
) {
    let (mut report, mut seen) = (String::new(), vec![false; known.len()]);
    for (case, theirs) in cases.iter().zip(ask_spark(session, cases, settings)) {
        let (ours, Ok(theirs)) =
            (ask_duckdb(session, case), theirs.inspect_err(|why| report += &format!("{}: {why}\n", case.text)))
        else {
            continue;
        };
        let whole = |answer: &Answer, part: &u64| {
            let mut values = answer.get(part).cloned().unwrap_or(Some(Vec::new()))?;
            values
                .sort_by_key(|value| (value.as_f64().map(|number| (number as f32 + 0.0).to_bits()), value.to_string()));
            Some(if values.len() == 1 { values.remove(0) } else { Json::Array(values) })
        };
        let fields =
            session.connection().describe(&case.duckdb).inspect_err(|why| report += &format!("{}: {why}\n", case.text));
        let (mut differences, is_float) =
            (Vec::new(), fields.is_ok_and(|fields| fields[1].type_name.contains("FLOAT")));
        for part in 0..(ROWS / case.size) as u64 {
            let (ours, theirs) = (whole(&ours, &part), whole(&theirs, &part));
            if ours.as_ref().zip(theirs.as_ref()).map_or(ours == theirs, |(a, b)| is_same(a, b, is_float)) {
                continue;
            }
            let rows = format!("FROM awkward WHERE id // {} = {part}", case.size);
            let mut holds =
                |condition: &str| !session.query(&format!("{rows} AND ({condition})")).unwrap().rows.is_empty();
            let excuses = |(starts, condition, _): &Known| {
                starts.split(" | ").any(|start| case.text.starts_with(start)) && holds(condition)
            };
            match known.iter().position(excuses) {
                Some(position) => seen[position] = true,
                None => {
                    let names = compiler::syntax::mentioned_names(&case.text).into_iter().collect::<Vec<String>>();
                    let columns = format!("COLUMNS(lambda name: name IN {names:?} OR name = 'id')").replace('"', "'");
                    let given = session.query(&format!("SELECT {columns} {rows}")).unwrap().rows;
                    let given: Vec<&str> =
                        given.iter().flat_map(|row| &row[1..]).map(|cell| cell.as_deref().unwrap_or("NULL")).collect();
                    let [ours, theirs] =
                        [ours, theirs].map(|value| value.map_or("fails".to_owned(), |own| own.to_string()));
                    differences.push(format!("\n  {given:?}: DuckDB {ours}, Spark {theirs}"));
                }
            }
        }
        differences.dedup();
        report.extend((!differences.is_empty()).then(|| format!("{}{}\n", case.text, differences.concat())));
    }
    for ((starts, condition, words), is_seen) in known.iter().zip(seen) {
        report.extend((!page.contains(words)).then(|| format!("the docs do not say: {words}\n")));
        let is_gone = !is_seen && std::env::var_os("OPENIVM_CASES").is_none();
        report.extend(is_gone.then(|| format!("no longer a difference: {starts} where {condition}\n")));
    }
    assert!(report.is_empty(), "{report}");
}

/// The words in quotes that start the arms of the `match` statements in some source code.
fn names_matched_in(source: &str) -> Vec<String> {
    let arms = regex::Regex::new(r#"(?m)^ +\((?:function @ \()?("[^"]+"(?: \| "[^"]+")*)"#).unwrap();
    let words = arms.captures_iter(source).flat_map(|arm| {
        arm[1].replace("\" | \"", " ").replace('"', "").split(' ').map(String::from).collect::<Vec<_>>()
    });
    words.collect()
}
