//! Views over files, held against DuckDB's own reading of them.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::answers::compare;
use crate::random_query::Dice;
use crate::support::*;

/// Separator, line end, quote and how a day of January is spelled.
const SPELLINGS: [(&str, &str, &str, &str); 5] = [
    (",", "\n", "", "2030-01-#"),
    (";", "\r\n", "\"", "#.01.2030"),
    ("\t", "\n", "", "01/#/2030"),
    ("|", "\r", "\"", "#/01/2030"),
    (",", "\r\n", "'", "2030/01/#"),
];

/// Why all the files of a CSV scan may have to be read again.
const REREAD_CSV: [&str; 3] = ["the columns of its files changed", "in another dialect", "it is append-only"];

#[test]
fn random_changes_of_csv_files_leave_views_equal_to_their_queries() {
    for seed in seeds(0..10) {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let (separator, end, quote, date) = SPELLINGS[seed as usize % SPELLINGS.len()];
        let write = |random: &mut fastrand::Rng, file: u8| {
            let mut text = ["day", "kind", "amount"].join(separator) + end;
            for _ in 0..random.u8(1..5) {
                let kind =
                    format!("{quote}k{}{}{quote}", random.u8(0..3), if quote.is_empty() { "" } else { separator });
                let amount = ["1", "20", "", "2.5"][random.usize(0..4)].to_owned();
                text += &([date.replace('#', &format!("{:02}", random.u8(8..16))), kind, amount].join(separator) + end);
            }
            fs::write(sandbox.path(&format!("{file}.csv")), text).unwrap();
        };
        write(&mut random, 3);
        let files = format!("read_csv('{}')", sandbox.path("*.csv").display());
        let queries = [
            format!("SELECT *, filename FROM {files}"),
            format!("SELECT kind, max(day), count(amount) FROM {files} GROUP BY 1"),
        ];
        let mut session = sandbox.open();
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v0 AS {}", queries[0]));
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v1 WITH (append_only = true) AS {}", queries[1]));
        for round in 0..6 {
            let file = random.u8(0..6);
            if file == 3 || random.bool() || fs::remove_file(sandbox.path(&format!("{file}.csv"))).is_err() {
                write(&mut random, file);
            }
            for (view, query) in ["v0", "v1"].iter().zip(&queries) {
                let expected = if *view == "v0" { &REREAD_CSV[..2] } else { &REREAD_CSV };
                match refresh_expecting(&mut session, view, expected, query) {
                    Ok(_) => assert_equals_query(&mut session, view, query, &format!("seed {seed}, round {round}")),
                    Err(error) => assert!(session.query(query).is_err(), "seed {seed}, round {round}: {error}"),
                }
            }
        }
    }
}

/// DuckDB reads every file in the dialect of the first, so each file here has one of its own.
#[test]
fn random_csv_dialects_leave_views_equal_to_their_queries() {
    let texts = [
        "day~kind\n01/02/2030~a\n03/04/2030~b\n05/06/2030~c\n",
        "day~kind\n13/02/2030~a\n03/04/2030~b\n",
        "day~kind\n02/13/2030~\"a\"\n03/04/2030~\"b~\"\n",
        "A title\nday~kind\n01/02/2030~a\n03/04/2030~b\n05/06/2030~c\n",
        "day~kind\n# a note\n01/02/2030~a\n# another\n03/04/2030~b\n",
        "day~kind\r\n01/02/2030~#a\r\n03/04/2030~'b'\r\n",
        "day~kind\n",
        "",
    ];
    for seed in seeds(0..9) {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let (separator, options) =
            [(",", ""), ("~", ", delim = '~'"), (";", ", names = ['a', 'b'], filename = true")][seed as usize % 3];
        let write = |file: u8, text: usize| {
            fs::write(sandbox.path(&format!("{file}.csv")), texts[text].replace('~', separator))
        };
        write(2, 0).unwrap();
        let query = format!("FROM read_csv('{}'{options})", sandbox.path("*.csv").display());
        let mut session = session(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        for round in 0..10 {
            let file = random.u8(0..4);
            if file == 2 || random.bool() || fs::remove_file(sandbox.path(&format!("{file}.csv"))).is_err() {
                write(file, random.usize(..texts.len())).unwrap();
            }
            let context = format!("seed {seed}, round {round}");
            match (refresh_expecting(&mut session, "v", &REREAD_CSV[..2], &context), session.query(&query)) {
                (Ok(_), Ok(_)) => assert_equals_query(&mut session, "v", &query, &context),
                (Err(error), Ok(wanted)) => {
                    assert!(wanted.columns.len() < 2 + seed as usize % 3 / 2, "{context}: {error}")
                }
                (Ok(_), Err(error)) => panic!("{context}: the refresh worked, but the query gives {error}"),
                (Err(_), Err(_)) => {}
            }
        }
    }
}

#[test]
fn a_title_line_in_the_first_file_is_warned_of_and_followed() {
    let (sandbox, clean) = (Sandbox::new(), "k,v\n1,a\n2,b\n3,c\n");
    fs::write(sandbox.path("a.csv"), format!("A title\n{clean}")).unwrap();
    fs::write(sandbox.path("b.csv"), clean).unwrap();
    let created = sandbox.command(&["shop.db", "CREATE MATERIALIZED VIEW v AS FROM '*.csv'"]).output().unwrap();
    let warning = String::from_utf8_lossy(&created.stderr);
    assert!(warning.contains("a.csv has 1 line above its header") && warning.contains("b.csv"), "{warning}");
    fs::write(sandbox.path("a.csv"), clean).unwrap();
    assert_eq!(value(&mut sandbox.open(), "PRAGMA refresh('v'); SELECT count(*) FROM v"), "6");
}

#[test]
fn the_warning_of_dropped_rows_is_printed_also_when_quiet() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("a.csv"), "A title\nk,v\n1,a\n2,b\n").unwrap();
    outcome(&mut sandbox.command(&["shop.db", "CREATE MATERIALIZED VIEW v AS FROM '*.csv'"]));
    fs::write(sandbox.path("b.csv"), "k,v\n3,c\n4,d\n").unwrap();
    let (_, printed) = outcome(&mut sandbox.command(&["refresh", "v", "--quiet", "--db", "shop.db"]));
    assert_has(&printed, "warning: v: a.csv has 1 line above its header");
}

/// A path with `://` in it is listed as a remote one is, by size and time alone.
#[test]
fn a_remote_file_that_is_rewritten_under_the_same_size_and_time_is_read_again() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("host:")).unwrap();
    let write = |name: &str, text: &str, time: SystemTime| {
        let path = sandbox.path("host:").join(name);
        fs::write(&path, text).and_then(|()| fs::File::open(&path)?.set_modified(time)).unwrap();
    };
    let scan = |name: &str| format!("read_csv('{}://{name}')", sandbox.path("host").display());
    let mut session = session("SET enable_external_file_cache = false");
    // The server's clock is ahead, so the file stays recent however long the test takes.
    let ahead = SystemTime::now() + Duration::from_secs(3600);
    write("a.csv", "n\n1\n", ahead);
    run(&mut session, &format!("CREATE MATERIALIZED VIEW v AS FROM {}", scan("a.csv")));
    assert_eq!(session.refresh("v").unwrap()[0].changes_read, 0);
    write("a.csv", "n\n2\n", ahead);
    assert_eq!(value(&mut session, "PRAGMA refresh('v'); FROM v"), "2");

    // One that is no longer recent is checked once more, and from then on goes by its size and time.
    let lately = SystemTime::now() - Duration::from_secs(2);
    ["b1.csv", "b2.csv"].into_iter().for_each(|name| write(name, "n\n1\n", lately));
    run(&mut session, &format!("CREATE MATERIALIZED VIEW w AS SELECT sum(n) FROM {}", scan("b?.csv")));
    write("b2.csv", "n\n2\n", lately);
    std::thread::sleep((lately + Duration::from_secs(11)).duration_since(SystemTime::now()).unwrap_or_default());
    assert_eq!(value(&mut session, "PRAGMA refresh('w'); FROM w"), "3");
    let hashed =
        "SELECT count(*) FROM openivm_internal.openivm_marks WHERE view_name = 'w' AND stamp LIKE '% content %'";
    assert_eq!(value(&mut session, hashed), "0");
}

#[test]
fn a_file_is_followed_behind_a_url_a_folder_and_a_link() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("in")).unwrap();
    let [link, one, two] = ["in/now.csv", "one", "two"].map(|name| sandbox.path(name));
    // Until both have the same times, so that only their inodes differ.
    let times = |path| fs::metadata(path).unwrap().modified().unwrap();
    while fs::write(&one, "n\n1\n").and(fs::write(&two, "n\n2\n")).map(|()| times(&one) != times(&two)).unwrap() {}
    std::os::unix::fs::symlink(&one, &link).unwrap();
    let folder = sandbox.path("in");
    let paths =
        [link.display().to_string(), format!("file://{}", link.display()), format!("file://{}/", folder.display())];
    let mut session = session("");
    for (n, path) in paths.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS FROM read_csv('{path}')"));
    }
    fs::remove_file(&link).and(std::os::unix::fs::symlink(&two, &link)).unwrap();
    for wanted in ["2", "3"] {
        for (n, path) in paths.iter().enumerate() {
            assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].method, openivm::Method::Incremental, "{path}");
            assert_eq!(value(&mut session, &format!("FROM v{n}")), wanted, "{path}");
        }
        fs::write(&two, "n\n3\n").unwrap();
    }
}

#[test]
fn a_scan_that_allows_it_may_match_no_file() {
    let sandbox = Sandbox::new();
    let (pattern, other) = (sandbox.path("*.csv").display().to_string(), sandbox.path("other").display().to_string());
    fs::write(&other, "n\n5\n").unwrap();
    let queries = [
        format!("SELECT filename, content FROM read_text('{pattern}')"),
        format!("SELECT count(*) FROM read_csv('{pattern}', allow_empty = true)"),
        format!("SELECT sum(n) FROM read_csv(['{pattern}', '{other}'], allow_empty = true)"),
    ];
    for option in ["false", "true"] {
        let mut session = session("");
        for (n, query) in queries.iter().enumerate() {
            run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} WITH (append_only = {option}) AS {query}"));
        }
        assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_views WHERE type = 3"), "0");
        for _ in 0..4 {
            fs::remove_file(sandbox.path("a.csv")).or_else(|_| fs::write(sandbox.path("a.csv"), "n\n1\n2\n")).unwrap();
            for (n, query) in queries.iter().enumerate() {
                refresh_expecting(&mut session, &format!("v{n}"), &[REREAD_CSV[0], REREAD_CSV[2]], query).unwrap();
                assert_equals_query(&mut session, &format!("v{n}"), query, option);
            }
        }
    }
}

#[test]
fn random_views_over_parquet_files_equal_their_queries() {
    for seed in seeds(0..8) {
        let (sandbox, mut dice) = (Sandbox::new(), Dice::new(seed));
        let (mut session, mut judge) = (session(""), session("PRAGMA disable_optimizer"));
        let write = |dice: &mut Dice, name: &str| {
            let (rows, path) = (dice.rows(4), sandbox.path(&format!("{name}.parquet")));
            format!(
                "COPY (SELECT k::INT AS k, v::INT AS v, s::TEXT AS s FROM (VALUES {rows}) AS r(k, v, s)) TO '{}'",
                path.display()
            )
        };
        for table in ["t0", "t1", "t2"] {
            run(&mut judge, &write(&mut dice, &format!("{table}_first")));
            let view =
                format!("CREATE VIEW {table} AS FROM '{}'", sandbox.path(&format!("{table}_*.parquet")).display());
            run(&mut session, &view);
            run(&mut judge, &view);
        }
        let mut queries: Vec<String> = [1, 1, 1, 2].map(|depth| dice.view(depth)).into();
        queries.push("SELECT k, s, avg(v), min(v), count(*) FROM t0 WHERE v > 0 GROUP BY ALL HAVING sum(v) > 1".into());
        queries.retain(|query| judge.query(query).is_ok());
        assert!(queries.len() >= 3, "seed {seed}: DuckDB refuses most queries");
        for (n, query) in queries.iter().enumerate() {
            run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
        }
        for round in 0..4 {
            for _ in 0..3 {
                let name = format!("{}_{}", dice.pick(&["t0", "t1", "t2"]), dice.below(2));
                if dice.below(2) == 0 || fs::remove_file(sandbox.path(&format!("{name}.parquet"))).is_err() {
                    run(&mut judge, &write(&mut dice, &name));
                }
            }
            for (n, query) in queries.iter().enumerate() {
                refresh_expecting(&mut session, &format!("v{n}"), &[REREADS], query).unwrap();
                let held = run(&mut session, &format!("FROM v{n}"));
                let is_same = same_rows_but_rounding(&held, &run(&mut judge, query), &floats_of(&mut judge, query));
                assert!(is_same, "seed {seed}, round {round}: {query}");
            }
        }
        assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_views WHERE type = 3"), "0", "seed {seed}");
        let context = format!("seed {seed}");
        assert!(compare(&mut session, "SELECT k, count(*), avg(v), min(v) FROM t0 WHERE v > 0 GROUP BY k", &context));
        for table in ["t0", "t1", "t2"] {
            compare(&mut session, &format!("SELECT count(*), count(k) FROM {table}"), &context);
        }
    }
}

#[test]
fn only_what_retraction_needs_is_kept_of_a_file() {
    let sandbox = Sandbox::new();
    let write = |name: &str| {
        format!("COPY (SELECT n, n AS openivm_file FROM range(1000) AS r(n)) TO '{}';", sandbox.path(name).display())
    };
    let mut session = session(&["a.parquet", "b.parquet"].map(write).concat());
    let files = sandbox.path("*.parquet");
    for (name, query, kept) in [
        ("groups", "SELECT n % 3, avg(n), max(n), bool_or(n = 7) FROM '#' GROUP BY 1", "6"),
        ("total", "SELECT count(*), sum(n / 7) FROM '#' WHERE n < 0", "0"),
        ("few", "FROM '#' WHERE n < 5", "10"),
        ("alike", "SELECT openivm_file, count(*) FROM '#' WHERE n < 7 GROUP BY 1", "14"),
        ("middle", "SELECT median(n) FROM '#'", "2000"),
    ] {
        let query = query.replace('#', files.to_str().unwrap());
        run(&mut session, &format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
        assert_eq!(
            value(&mut session, &format!("SELECT count(*) FROM openivm_internal.openivm_files_{name}_1")),
            kept,
            "{name}"
        );
        assert_equals_query(&mut session, name, &query, name);
        fs::rename(sandbox.path("b.parquet"), sandbox.path("b")).unwrap();
        refresh_expecting(&mut session, name, &[REREADS], &query).unwrap();
        assert_equals_query(&mut session, name, &query, name);
        fs::rename(sandbox.path("b"), sandbox.path("b.parquet")).unwrap();
    }
}

#[test]
fn a_value_that_the_query_fails_on_fails_the_refresh_until_its_file_goes() {
    let sandbox = Sandbox::new();
    let write = |name: &str, text: &str| format!("COPY (SELECT '{text}' AS s) TO '{}';", sandbox.path(name).display());
    let query = format!("SELECT sum(s::INT) FROM '{}'", sandbox.path("*.parquet").display());
    let mut session = session(&format!("{} CREATE MATERIALIZED VIEW v AS {query}", write("a.parquet", "1")));
    run(&mut session, &(write("b.parquet", "x") + &write("c.parquet", "2")));
    let error = session.refresh("v").unwrap_err().to_string();
    assert!(error.contains("b.parquet") && error.contains("'x'"), "{error}");
    fs::remove_file(sandbox.path("b.parquet")).unwrap();
    assert_eq!(session.refresh("v").unwrap()[0].method, openivm::Method::Incremental);
    assert_eq!(value(&mut session, "FROM v"), "3");
}

#[test]
fn a_refresh_reads_only_the_new_file_from_any_folder_and_after_a_move() {
    let sandbox = Sandbox::new();
    let script = "COPY (FROM range(1000)) TO 'a.parquet'; COPY (FROM range(1000)) TO 'b.parquet';
        CREATE MATERIALIZED VIEW v AS SELECT filename, count(*) AS n FROM '*.parquet' GROUP BY 1;
        CREATE MATERIALIZED VIEW rows AS FROM '*.parquet';
        COPY (FROM range(7)) TO 'c.parquet'";
    sandbox.openivm(&["run", "--db", "shop.db", "-c", script]).assert().success();
    let mut session = sandbox.open();
    assert_eq!(session.refresh("rows").unwrap()[0].changes_read, 7);
    drop(session);

    let moved = Sandbox::new();
    for file in ["shop.db", "a.parquet", "c.parquet"] {
        fs::copy(sandbox.path(file), moved.path(file)).unwrap();
    }
    let mut session = moved.open();
    session.refresh("v").unwrap();
    assert_eq!(
        value(&mut session, "SELECT string_agg(filename || n, ' ' ORDER BY filename) FROM v"),
        "a.parquet1000 c.parquet7"
    );
}

#[test]
fn paths_keep_their_case_and_their_hive_partitions() {
    let sandbox = Sandbox::new();
    let write = |path: &str, text: &str| {
        fs::create_dir_all(sandbox.path(path).parent().unwrap()).unwrap();
        fs::write(sandbox.path(path), text).unwrap();
    };
    [("a.csv", "p\n1"), ("A.csv", "p\n2"), ("p=3/b.csv", "p\n4"), ("1.json", r#"{"a": 1}"#)]
        .into_iter()
        .for_each(|(path, text)| write(path, text));
    let views = "CREATE MATERIALIZED VIEW cases AS FROM 'a.csv' UNION ALL FROM 'A.csv';
        CREATE MATERIALIZED VIEW hive AS SELECT p FROM '*/*.csv';
        CREATE MATERIALIZED VIEW grown AS SELECT count(*) FROM (SELECT DISTINCT * FROM '*.json')";
    sandbox.openivm(&["run", "--db", "shop.db", "-c", views]).assert().success();
    write("z/c.csv", "p\n5");
    write("2.json", r#"{"a": 1, "b": 2}"#);
    sandbox.openivm(&["refresh", "--all", "--db", "shop.db"]).assert().success();
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
    let held = "SELECT list(p ORDER BY p) FROM (FROM cases UNION ALL FROM hive UNION ALL FROM grown)";
    assert_eq!(value(&mut sandbox.open(), held), "[1, 2, 2, 4, 5]");

    let mut beneath = sandbox.openivm(&[
        "run",
        "--format",
        "csv",
        "-c",
        "CREATE MATERIALIZED VIEW v AS SELECT p FROM '*.csv'; FROM v",
    ]);
    beneath.current_dir(sandbox.path("p=3")).assert().stdout("p\n4\n");
}

/// With three sampled files, most of these lie beyond the sample, where a shorter scan reads them.
#[test]
fn random_files_beyond_the_sampled_ones_are_read_as_the_whole_scan_reads_them() {
    let csv = [
        "day,n,s\n25/02/2030,1.5,k\n",
        "day,n,s\n01/02/2030,2.5,k\n",
        "day,n,s\n01/02/2030,2,007\n",
        "day,n,s\n02/25/2030,2.5,k\n",
        "n;day;s\n2.5;25/03/2030;\"a;b\"\n",
        "day,n,s,more\n25/03/2030,2.5,k,1\n",
        "day,s\n2030-03-25,k\n",
    ];
    let json = [
        r#"{"day": "25-02-2030", "n": 1.5, "s": "k"}"#,
        r#"{"day": "01-02-2030", "n": 2.5, "s": "k"}"#,
        r#"{"day": "01-02-2030", "n": 2, "s": "2030-01-01"}"#,
        r#"{"day": "02-25-2030", "n": 2.5, "s": "k"}"#,
        r#"[{"n": 2.5, "day": "25-03-2030", "s": "k"}]"#,
        r#"{"day": "25-03-2030", "n": 2.5, "s": "k", "more": 1}"#,
        r#"{"day": "2030-03-25", "s": {"a": 1}}"#,
    ];
    for seed in seeds(0..12) {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let (function, option, texts) = [
            ("read_csv", "files_to_sniff = 3", csv),
            ("read_json", "maximum_sample_files = 3", json),
            ("read_csv", "union_by_name = true", csv),
            ("read_json", "union_by_name = true", json),
        ][seed as usize % 4];
        let path = |file: u8| sandbox.path(&format!("{file} [x].txt"));
        (1..5).for_each(|file| fs::write(path(file), texts[random.usize(..2 + usize::from(file))]).unwrap());
        let query =
            format!("SELECT day, n, s, filename FROM {function}('{}', {option})", sandbox.path("*.txt").display());
        let mut session = sandbox.open();
        if session.execute(&format!("CREATE MATERIALIZED VIEW v AS {query}")).is_err() {
            assert!(session.query(&query).is_err(), "seed {seed}");
            continue;
        }
        for round in 0..8 {
            let (file, context) = (random.u8(0..10), format!("seed {seed}, round {round}"));
            if file == 4 || random.u8(..3) > 0 || fs::remove_file(path(file)).is_err() {
                fs::write(path(file), texts[random.usize(..texts.len())]).unwrap();
            }
            match (session.refresh("v"), session.query(&query)) {
                (Ok(_), Ok(_)) => assert_equals_query(&mut session, "v", &query, &context),
                (Err(_), Err(_)) => fs::write(path(file), texts[0]).unwrap(),
                (refreshed, wanted) => panic!("{context}: {:?}, but {:?}", refreshed.err(), wanted.err()),
            }
        }
    }
}

#[test]
fn a_new_text_file_is_read_without_the_old_ones() {
    for (function, option, text) in [
        ("read_csv", "", "k,v\n1,a\n"),
        ("read_csv", ", union_by_name = true", "k,v\n1,a\n"),
        ("read_json", "", "{\"k\": 1}"),
    ] {
        let sandbox = Sandbox::new();
        let write = |file: u8| fs::write(sandbox.path(&format!("f{file:02}.txt")), text).unwrap();
        (0..35).for_each(write);
        let query = format!("SELECT sum(k) FROM {function}('{}'{option})", sandbox.path("*.txt").display());
        let mut session = session(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        write(35);
        run(&mut session, "CALL enable_logging('FileSystem', storage = 'memory'); PRAGMA refresh('v')");
        let opened = r"SELECT string_agg(DISTINCT file, ' ' ORDER BY file) FROM (SELECT regexp_extract(message, 'f\d\d\.txt') AS file FROM duckdb_logs) WHERE file > ''";
        assert_eq!(value(&mut session, opened), if option.is_empty() { "f00.txt f35.txt" } else { "f35.txt" });
        assert_eq!(value(&mut session, "FROM v"), "36");
    }
}

#[test]
fn a_first_file_without_values_does_not_speak_for_the_others() {
    for (options, before, (file, text)) in [
        (", union_by_name = true", ["a,b\n1,\n", "a,b\n2,n/a\n", "a,b\n3,9\n4,10\n"], (1, "a,b\n2,\n")),
        ("", ["a,b\n", "a,b\n\"x,1\",y\n", "a,b\nx,y\n"], (3, "a,b\n\"z\",q\n")),
    ] {
        let sandbox = Sandbox::new();
        let write = |(file, text): (usize, &str)| fs::write(sandbox.path(&format!("{file}.csv")), text).unwrap();
        before.into_iter().enumerate().for_each(write);
        let query = format!(
            "SELECT min(a)::VARCHAR, max(b)::VARCHAR FROM read_csv('{}'{options})",
            sandbox.path("*.csv").display()
        );
        let mut session = session(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        write((file, text));
        session.refresh("v").unwrap();
        assert_equals_query(&mut session, "v", &query, options);
    }
}
