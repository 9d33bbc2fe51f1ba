//! Mixes every kind of write, schema change and transaction, beside a database that has no views.

use openivm::Session;

use crate::random_query::Dice;
use crate::support::*;

const TABLES: &str = "
    CREATE TABLE owners (id INT PRIMARY KEY, city VARCHAR);
    CREATE TABLE pets (id INT, owner INT REFERENCES owners (id), twice AS (id * 2));
    CREATE TABLE items (id INT PRIMARY KEY, kind INT, price INT);
    CREATE TABLE events (item INT, n INT);
    INSERT INTO owners SELECT n, 'c' || n % 3 FROM range(6) AS r(n);
    INSERT INTO pets SELECT n, n % 3 FROM range(5) AS r(n);
    INSERT INTO items SELECT n, n % 3, n * 10 FROM range(8) AS r(n);
    INSERT INTO events SELECT n % 6, n FROM range(12) AS r(n);";

/// Each reads only tables, and those before it.
const VIEWS: [(&str, &str); 5] = [
    ("by_kind", "SELECT kind, sum({price}) AS total, max({price}) AS top FROM {items} GROUP BY kind"),
    ("sold", "SELECT kind, n FROM events LEFT JOIN {items} ON id = item WHERE n % 5 > 0"),
    ("homes", "SELECT city, sum(twice) AS n FROM owners JOIN pets ON owner = owners.id GROUP BY city"),
    ("sold_by_kind", "SELECT kind, count(*) AS sales FROM sold GROUP BY kind"),
    ("diamond", "SELECT kind, total, sales FROM by_kind FULL JOIN sold_by_kind USING (kind)"),
];

const WRITES: [&str; 20] = [
    "INSERT INTO {items} (id, kind, {price}) VALUES ({x} + 5, {y}, {x}) RETURNING id",
    "INSERT OR REPLACE INTO {items} (id, kind, {price}) VALUES ({x}, {y}, 7), ({x} + 9, 1, 1) RETURNING id, kind",
    "INSERT OR IGNORE INTO {items} (id, kind, {price}) VALUES ({x}, 2, {y})",
    "INSERT INTO {items} (id, kind, {price}) SELECT n, n % 2, n FROM range({x}) AS r(n)
     ON CONFLICT DO UPDATE SET {price} = {price} + excluded.{price} WHERE kind <> {y} RETURNING id, {price}",
    "MERGE INTO {items} AS i USING (SELECT item, sum(n) AS n FROM events GROUP BY 1) AS e ON i.id = e.item + {y}
     WHEN MATCHED AND n < {x} THEN DELETE WHEN MATCHED THEN UPDATE SET {price} = n
     WHEN NOT MATCHED THEN INSERT (id, kind, {price}) VALUES (item + {y}, 0, n) RETURNING merge_action, id",
    "MERGE INTO events USING (VALUES ({x}), ({y} + 10)) AS s(item) USING (item)
     WHEN NOT MATCHED BY SOURCE AND n = {x} THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (item, 1)",
    "UPDATE events SET n = n + 1 FROM {items} WHERE kind = item AND id < {x}",
    "UPDATE {items} SET {price} = {price} + 1, kind = {y} WHERE id % 4 = {y} RETURNING id, {price}",
    "UPDATE {items} SET id = id + 1 WHERE id = {x}",
    "DELETE FROM {items} WHERE id = {x} RETURNING kind",
    "DELETE FROM events USING {items} WHERE id = item AND {price} < {x}",
    "INSERT INTO events VALUES ({x}, {y}), ({x}, {y}), ({y}, NULL)",
    "WITH gone AS (DELETE FROM events WHERE item = {x} RETURNING *) SELECT count(*) FROM gone",
    "TRUNCATE events",
    "COPY events FROM '{csv}'",
    "PREPARE put AS INSERT OR REPLACE INTO {items} (id, kind, {price}) VALUES ($1, $2, 3); EXECUTE put({x}, {y})",
    "UPDATE owners SET city = 'c{y}' WHERE id = {x}",
    "INSERT INTO pets VALUES ({y}, {x})",
    "DELETE FROM pets WHERE owner = {y}",
    "DELETE FROM owners WHERE id = {x}",
];

const SCHEMA_CHANGES: [&str; 7] = [
    "ALTER TABLE {items} ADD COLUMN IF NOT EXISTS note VARCHAR DEFAULT 'n'",
    "ALTER TABLE {items} DROP COLUMN IF EXISTS note",
    "ALTER TABLE events ALTER n TYPE BIGINT",
    "ALTER TABLE events ALTER n TYPE INT USING n + 1",
    "CREATE OR REPLACE TABLE events AS FROM events WHERE n <> {x}",
    "CREATE TABLE fresh AS SELECT item, n + 1 AS n FROM events; ALTER TABLE events RENAME TO stale;
     ALTER TABLE fresh RENAME TO events; DROP TABLE stale",
    "ALTER TABLE {items} ALTER kind SET DEFAULT {y}",
];

/// What loaders do, and triggers would refuse.
const LOADS: [&str; 7] = [
    WRITES[3],
    WRITES[4],
    SCHEMA_CHANGES[0],
    SCHEMA_CHANGES[1],
    SCHEMA_CHANGES[5],
    "ALTER TABLE events ALTER n SET DEFAULT {x}; UPDATE events SET n = item, item = n WHERE n < 4",
    "DELETE FROM events WHERE n % 3 = {y}; CHECKPOINT; INSERT INTO events VALUES ({x}, {y}); CHECKPOINT",
];

/// What a rollback takes back.
#[derive(Clone)]
struct Names {
    items: &'static str,
    price: &'static str,
    views: usize,
}

struct Model {
    sandbox: Sandbox,
    dice: Dice,
    ours: Session,
    plain: Session,
    names: Names,
    names_at_begin: Option<Names>,
    /// Whether tables may be captured by triggers.
    has_triggers: bool,
    /// Whether `events` was retyped, or replaced under triggers, since all views were last refreshed. Nothing else excuses a recompute.
    was_events_replaced: bool,
    log: String,
}

impl Model {
    fn fill(&mut self, template: &str) -> String {
        template
            .replace("{items}", self.names.items)
            .replace("{price}", self.names.price)
            .replace("{x}", &self.dice.below(10).to_string())
            .replace("{y}", &self.dice.below(4).to_string())
            .replace("{csv}", self.sandbox.path("events.csv").to_str().unwrap())
    }

    fn ours(&mut self, template: &str) {
        let sql = self.fill(template);
        self.log += &format!("{sql};\n");
        self.ours.execute(&sql).unwrap_or_else(|error| panic!("{error}\n{}", self.log));
    }

    /// Whether it succeeded.
    fn both(&mut self, template: &str) -> bool {
        let sql = self.fill(template);
        self.log += &format!("{sql};\n");
        match (self.ours.query(&sql), self.plain.query(&sql)) {
            (Ok(ours), Ok(plain)) => assert!(same_rows(&ours.rows, &plain.rows), "{ours:?}\n{plain:?}\n{}", self.log),
            (Err(ours), Err(plain)) => {
                assert_eq!(ours.to_string(), plain.to_string(), "{}", self.log);
                self.end("ROLLBACK");
                return false;
            }
            (ours, plain) => panic!("{ours:?}\n{plain:?}\n{}", self.log),
        }
        true
    }

    fn end(&mut self, how: &str) {
        if let Some(names) = self.names_at_begin.take()
            && (!self.both(how) || how == "ROLLBACK")
        {
            self.names = names;
        }
    }

    /// DuckDB itself cannot commit a transaction that both writes and alters a table.
    fn alter(&mut self, template: &str) -> bool {
        self.end("COMMIT");
        self.both(template)
    }

    fn outside(&mut self, template: &str) {
        self.end("COMMIT");
        let sql = self.fill(template);
        self.log += &format!("-- outside: {sql}\n");
        self.ours = Session::open_in_memory().unwrap();
        plain_duckdb(&self.sandbox.path("shop.db")).execute_batch(&sql).unwrap();
        self.plain.execute(&sql).unwrap();
        self.ours = self.sandbox.open();
    }

    fn create_next_view(&mut self) {
        if let Some((name, query)) = VIEWS.get(self.names.views) {
            self.ours(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
            self.names.views += 1;
        }
    }

    fn refresh(&mut self, view: &str) {
        self.log += &format!("PRAGMA refresh('{view}');\n");
        let expected: &[&str] = if self.was_events_replaced { &["events"] } else { &[] };
        refresh_expecting(&mut self.ours, view, expected, &self.log)
            .unwrap_or_else(|error| panic!("{error}\n{}", self.log));
    }

    fn check(&mut self) {
        let mut with = "WITH nothing AS (SELECT 1)".to_owned();
        for (name, query) in &VIEWS[..self.names.views] {
            with += &format!(", {name} AS ({})", self.fill(query));
            self.refresh(name);
            let wanted = run(&mut self.plain, &format!("{with} FROM {name}"));
            let held = run(&mut self.ours, &format!("FROM {name}"));
            assert!(same_rows(&held, &wanted), "{name}\n view: {held:?}\nquery: {wanted:?}\n{}", self.log);
        }
        self.was_events_replaced &= self.names_at_begin.is_some();
        for table in ["{items}", "events"] {
            self.both(&format!("FROM {table}"));
        }
    }

    fn step(&mut self) {
        let other = |name: &str, [a, b]: [&'static str; 2]| if name == a { b } else { a };
        match self.dice.below(36) {
            0..=17 => {
                let write = self.dice.pick(&WRITES);
                self.both(write);
            }
            18 | 19 => {
                let change = self.dice.pick(&SCHEMA_CHANGES);
                self.was_events_replaced |= change.contains(if self.has_triggers { "events" } else { "TYPE" });
                self.alter(change);
            }
            20 => {
                let name = other(self.names.items, ["items", "goods"]);
                assert!(self.alter(&format!("ALTER TABLE {{items}} RENAME TO {name}")));
                self.names.items = name;
            }
            21 => {
                let name = other(self.names.price, ["price", "cost"]);
                assert!(self.alter(&format!("ALTER TABLE {{items}} RENAME {{price}} TO {name}")));
                self.names.price = name;
            }
            22 | 23 if !self.has_triggers => {
                let load = self.dice.pick(&LOADS);
                self.outside(load);
            }
            22 | 23 => {
                let (table, capture) =
                    (self.dice.pick(&["{items}", "events"]), self.dice.pick(&["TRIGGERS", "SNAPSHOT"]));
                self.ours(&format!("ALTER TABLE {table} SET CAPTURE {capture}"));
            }
            24 | 25 if self.names_at_begin.is_none() => {
                self.both("BEGIN");
                self.names_at_begin = Some(self.names.clone());
            }
            24..=26 => {
                let how = self.dice.pick(&["COMMIT", "ROLLBACK"]);
                self.end(how);
            }
            27 | 28 => {
                let write = self.dice.pick(&[WRITES[6], WRITES[7], WRITES[11], WRITES[16], SCHEMA_CHANGES[4]]);
                self.was_events_replaced |= self.has_triggers && write == SCHEMA_CHANGES[4];
                self.outside(write);
            }
            29 if self.names.views > 0 => {
                self.names.views -= 1;
                self.ours(&format!("DROP MATERIALIZED VIEW {}", VIEWS[self.names.views].0));
            }
            30 => self.create_next_view(),
            31 | 32 if self.names.views > 0 => {
                let (name, query) = VIEWS[self.dice.below(self.names.views as u32) as usize];
                match self.dice.below(2) {
                    0 => self.refresh(name),
                    _ => self.ours(&format!("CREATE OR REPLACE MATERIALIZED VIEW {name} AS {query}")),
                }
            }
            _ => self.check(),
        }
    }
}

#[test]
fn views_and_writes_agree_with_a_database_without_views() {
    for seed in seeds(0..9) {
        let has_triggers = seed % 3 == 0;
        let sandbox = Sandbox::with(&format!(
            "SET openivm_capture = '{}'; {TABLES}",
            if has_triggers { "triggers" } else { "auto" }
        ));
        std::fs::write(sandbox.path("events.csv"), "1,4\n2,3\n1,4\n").unwrap();
        let (ours, names) = (sandbox.open(), Names { items: "items", price: "price", views: 0 });
        let (dice, log) = (Dice::new(seed), format!("-- seed {seed}\n"));
        let mut model = Model {
            sandbox,
            dice,
            ours,
            plain: session(TABLES),
            names,
            names_at_begin: None,
            has_triggers,
            was_events_replaced: false,
            log,
        };
        VIEWS.iter().for_each(|_| model.create_next_view());
        (0..60).for_each(|_| model.step());
        model.end("COMMIT");
        model.check();
        model.ours = Session::open_in_memory().unwrap();
        model.sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
        model.ours = model.sandbox.open();

        for (name, _) in VIEWS.iter().rev() {
            model.ours(&format!("DROP MATERIALIZED VIEW IF EXISTS {name}"));
        }
        let ours = "SELECT trigger_name FROM duckdb_triggers() UNION ALL SELECT table_name FROM duckdb_tables()
                    WHERE regexp_matches(table_name, '^openivm_(delta|data|state|snapshot|hashes)_') AND table_name <> 'openivm_delta_tables'";
        assert_eq!(run(&mut model.ours, ours), Rows::new(), "{}", model.log);
    }
}
