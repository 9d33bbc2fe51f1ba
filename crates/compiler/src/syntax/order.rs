//! Puts the statements of scripts in an order in which each comes after the definitions that it needs.
//!
//! A statement is only ever put off, and only for a definition that comes later. One that may change what the others
//! mean, such as `SET` or `DROP`, keeps its place in its script, and that script stays in one piece.

use std::collections::{BTreeSet, HashMap};

use super::attach::attached_system;
use super::lexer::{mentioned_names, tokens};
use super::{
    Body, Cursor, Name, Piece, Pipeline, Role, SchemaChange, Splitter, Statement, Token, Verb, ViewChange, references,
    route_in,
};

pub const HOOKS_TABLE: &str = "openivm_refresh_hooks";

/// In lower case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Object {
    /// A table, a view or a macro, with its schema and its name.
    InSchema(Role, String, String),
    /// A schema, a type or a sequence. Any word of a statement may mean one.
    Other(String),
    Index(String),
    Trigger(String),
    Template(String),
}

/// What the names in a statement mean.
#[derive(Clone)]
struct Scope<'a> {
    database: &'a str,
    /// The schemas that the script has put before `main` in the search path.
    path: Vec<String>,
}

impl Scope<'_> {
    /// The objects that a name may mean, in the order in which DuckDB looks for them.
    fn candidates(&self, role: Role, name: &Name) -> Vec<Object> {
        let given =
            name.qualifiers().last().filter(|own| name.0.len() == 3 || !own.eq_ignore_ascii_case(self.database));
        let searched = self.path.iter().map(String::as_str).chain(["main"]);
        // In `x.f()`, `x` may be the function's first argument.
        let searched = searched.filter(|_| given.is_none() || role == Role::Function);
        let schemas = given.map(String::as_str).into_iter().chain(searched);
        schemas.map(|schema| Object::InSchema(role, schema.to_lowercase(), name.last().to_lowercase())).collect()
    }

    fn created(&self, role: Role, name: &Name) -> Object {
        self.candidates(role, name).swap_remove(0)
    }

    /// Follows a `USE`, or a `SET` or `RESET` of the search path.
    fn follow(&mut self, sql: &str) {
        let mut cursor = Cursor::new(sql);
        let is_use = cursor.eat("use");
        let is_setting = cursor.eat("set") || cursor.eat("reset");
        cursor.eat("session");
        let changes_path = is_use || (is_setting && (cursor.eat("search_path") || cursor.eat("schema")));
        if !changes_path {
            return;
        }
        let given = &cursor.tokens[cursor.at..];
        let text =
            given.iter().find_map(Token::string).unwrap_or_else(|| sql[cursor.offset()..cursor.end()].to_owned());
        let words: Vec<Token> = tokens(&text).collect();
        let schemas = words.split(|token| token.is(",")).filter_map(|entry| entry.last()?.name());
        self.path = schemas.filter(|schema| !schema.eq_ignore_ascii_case(self.database)).collect();
    }
}

/// A statement, or a script that stays in one piece.
#[derive(Default)]
struct Unit {
    /// Each with the position of its script.
    pieces: Vec<(usize, Piece)>,
    defines: Vec<Object>,
    /// The tables that it inserts into.
    fills: Vec<Object>,
    /// Of each list, the first that any script defines.
    needs: Vec<Vec<Object>>,
    is_fixed: bool,
    creates_view: bool,
    /// Hooks can name their views in many ways, so they wait for all.
    adds_hooks: bool,
}

/// A script's statements, each with whether the script has turned to Spark's dialect by then.
pub fn pieces_of(script: &str, mut reads_spark: bool) -> Vec<(Piece, bool)> {
    let (mut splitter, mut pieces) = (Splitter::default(), Vec::new());
    splitter.push(script);
    splitter.finish();
    while let Some(piece) = splitter.next_in(&|| reads_spark) {
        let sets_dialect = matches!(route_in(&piece.text, &|| reads_spark), Ok(Statement::Set { name, .. }) if name == "input_dialect");
        reads_spark = if sets_dialect { mentioned_names(&piece.text).contains("spark") } else { reads_spark };
        pieces.push((piece, reads_spark));
    }
    pieces
}

/// The statements of all scripts, each with the position of its script. `database` is the name of the default one.
pub fn in_dependency_order(scripts: Vec<Vec<(Piece, bool)>>, database: &str) -> Vec<(usize, Piece)> {
    let mut units = Vec::new();
    for (position, script) in scripts.into_iter().enumerate() {
        let (mut scope, mut own) = (Scope { database, path: Vec::new() }, Vec::new());
        for (piece, spark) in script {
            scope.follow(&piece.text);
            own.push(Unit::of((position, piece), spark, &scope));
        }
        match own.iter().any(|unit| unit.is_fixed) {
            true => units.push(in_one_piece(own)),
            false => units.extend(own),
        }
    }
    sorted(units).into_iter().flat_map(|unit| unit.pieces).collect()
}

fn in_one_piece(units: Vec<Unit>) -> Unit {
    let (mut ordered, mut run, mut whole) = (Vec::new(), Vec::new(), Unit::default());
    for unit in units {
        if unit.is_fixed {
            ordered.extend(sorted(std::mem::take(&mut run)).into_iter().chain([unit]));
        } else {
            run.push(unit);
        }
    }
    for unit in ordered.into_iter().chain(sorted(run)) {
        whole.pieces.extend(unit.pieces);
        whole.defines.extend(unit.defines);
        whole.fills.extend(unit.fills);
        whole.needs.extend(unit.needs);
        whole.creates_view |= unit.creates_view;
    }
    for candidates in &mut whole.needs {
        candidates.truncate(candidates.iter().take_while(|object| !whole.defines.contains(object)).count());
    }
    whole
}

/// The first unit that waits for nothing goes next. If none is left, the first of those that wait for each other does.
fn sorted(units: Vec<Unit>) -> Vec<Unit> {
    let mut first_definition: HashMap<&Object, usize> = HashMap::new();
    for (position, unit) in units.iter().enumerate().rev() {
        first_definition.extend(unit.defines.iter().map(|object| (object, position)));
    }
    let mut last_change: HashMap<&Object, usize> = HashMap::new();
    let (mut followers, mut waits) = (vec![Vec::new(); units.len()], vec![BTreeSet::new(); units.len()]);
    for (position, unit) in units.iter().enumerate() {
        let awaited = |object: &Object| match first_definition.get(object) {
            Some(first) if *first == position => Vec::new(),
            first => first.into_iter().chain(last_change.get(object)).copied().collect(),
        };
        let is_defined = |object: &&Object| first_definition.get(object).is_some_and(|first| *first != position);
        let needed = unit.needs.iter().filter_map(|candidates| candidates.iter().find(is_defined));
        let mut awaited: BTreeSet<usize> = needed.chain(&unit.defines).flat_map(awaited).collect();
        if unit.adds_hooks {
            awaited.extend((0..units.len()).filter(|other| units[*other].creates_view));
        }
        for other in awaited.into_iter().filter(|other| *other != position) {
            followers[other].push(position);
            waits[position].insert(other);
        }
        last_change.extend(unit.defines.iter().chain(&unit.fills).map(|object| (object, position)));
    }
    let mut left: BTreeSet<usize> = (0..units.len()).collect();
    let mut ready: BTreeSet<usize> = left.iter().copied().filter(|position| waits[*position].is_empty()).collect();
    let (mut units, mut ordered): (Vec<Option<Unit>>, _) = (units.into_iter().map(Some).collect(), Vec::new());
    while let Some(next) = ready.pop_first().or_else(|| left.first().map(|first| first_in_cycle(*first, &waits))) {
        left.remove(&next);
        ordered.extend(units[next].take());
        for follower in followers[next].iter().filter(|follower| left.contains(follower)) {
            waits[*follower].remove(&next);
            ready.extend(waits[*follower].is_empty().then_some(*follower));
        }
    }
    ordered
}

/// Follows what a unit waits for until that leads back to itself. A unit that only waits for a cycle keeps waiting.
fn first_in_cycle(start: usize, waits: &[BTreeSet<usize>]) -> usize {
    let mut trail = vec![start];
    while let Some(next) = trail.last().and_then(|last| waits[*last].first()) {
        if let Some(entry) = trail.iter().position(|seen| seen == next) {
            return trail[entry..].iter().copied().min().unwrap_or(start);
        }
        trail.push(*next);
    }
    start
}

impl Unit {
    fn of(piece: (usize, Piece), reads_spark: bool, scope: &Scope) -> Self {
        let sql = piece.1.text.as_str();
        let relation = |name: &Name| scope.created(Role::Relation, name);
        let other = |name: &str| Object::Other(name.to_lowercase());
        let (mut unit, mut named, mut reading) = (Self::default(), Vec::new(), scope.clone());
        match route_in(sql, &|| reads_spark) {
            Ok(Statement::CreateView(view)) => {
                unit.creates_view = true;
                unit.defines.push(relation(&view.name));
                if let Some((sink, _)) = view.name.last().split_once('$') {
                    let sink = Name([view.name.qualifiers(), &[sink.to_owned()]].concat());
                    unit.defines.push(relation(&sink));
                }
            }
            Ok(Statement::Schema(SchemaChange { created_index: Some(index), .. })) => {
                unit.defines.extend(index.name.map(|name| Object::Index(name.to_lowercase())));
                named.push(index.on);
            }
            Ok(Statement::Schema(SchemaChange { created: Some(object), altered, subject_end, .. })) => {
                let is_table_macro = subject_end.is_some_and(|end| Cursor::new(&sql[end..]).sees("as table"));
                unit.defines.push(match object.kind {
                    "table" | "view" | "recursive view" => relation(&object.name),
                    "macro" | "function" if is_table_macro => scope.created(Role::TableFunction, &object.name),
                    "macro" | "function" => scope.created(Role::Function, &object.name),
                    "trigger" => Object::Trigger(object.name.last().to_lowercase()),
                    _ => other(object.name.last()),
                });
                // DuckDB looks in the schema of a view first, and in that of a table for its defaults and foreign keys.
                if matches!(object.body, Body::Declared(_))
                    && let [Object::InSchema(Role::Relation, schema, _)] = unit.defines.as_slice()
                {
                    reading.path.insert(0, schema.clone());
                }
                named.extend(altered.map(|(table, _)| table));
                named.extend(if let Body::Like(model) = object.body { Some(model) } else { None });
            }
            Ok(Statement::Schema(_)) if Cursor::new(sql).sees("comment") => unit.needs.extend(commented(sql, scope)),
            Ok(Statement::Write(write)) if write.targets.iter().all(|target| target.inserted.is_some()) => {
                unit.fills.extend(write.targets.iter().map(|target| relation(&target.table)));
                if write.targets.iter().any(|target| target.table.last().eq_ignore_ascii_case(HOOKS_TABLE)) {
                    unit.adds_hooks = true;
                    named.extend(tokens(sql).filter_map(|token| token.string()).map(|view| Name::parse(&view)));
                }
            }
            Ok(Statement::Pipeline(Pipeline::CreateTrigger(trigger))) => {
                unit.defines.push(Object::Trigger(trigger.name.to_lowercase()));
                unit.needs.push(vec![Object::Template(trigger.job.text.trim().to_lowercase())]);
                named.push(trigger.table);
            }
            Ok(Statement::Pipeline(Pipeline::CreateTemplate { name, .. })) => {
                unit.defines.push(Object::Template(name.to_lowercase()))
            }
            Ok(Statement::Pipeline(Pipeline::ControlTrigger(Verb::Pause | Verb::Resume, name))) => {
                unit.needs.push(vec![Object::Trigger(name.to_lowercase())])
            }
            Ok(
                Statement::Pipeline(
                    Pipeline::Schedule { view, .. } | Pipeline::ControlView(Verb::Pause | Verb::Resume, view),
                )
                | Statement::ChangeView(ViewChange::Comment { view, .. })
                | Statement::SetCapture { table: view, .. },
            ) => named.push(view),
            // A connector's system is a schema, which the statements that name it need.
            Ok(Statement::Environment { attaches: true }) if attached_system(sql).is_some() => {
                unit.defines.extend(attached_system(sql).map(|name| other(&name)))
            }
            Ok(Statement::Refresh { views, .. }) => (unit.is_fixed, named) = (true, views),
            _ => unit.is_fixed = true,
        }
        let used = references(sql).into_iter().map(|(role, _, name)| (role, name));
        let used = used.chain(named.into_iter().map(|name| (Role::Relation, name)));
        // An object's own name stands where a table that it reads would.
        let others = used.map(|(role, name)| reading.candidates(role, &name));
        unit.needs.extend(others.filter(|candidates| !unit.defines.contains(&candidates[0])));
        unit.needs.extend(mentioned_names(sql).iter().map(|name| vec![other(name)]));
        Self { pieces: vec![piece], ..unit }
    }
}

/// What a `COMMENT ON` needs, unless that is a type or a sequence.
fn commented(sql: &str, scope: &Scope) -> Option<Vec<Object>> {
    let mut cursor = Cursor { at: 2, ..Cursor::new(sql) };
    let kinds = ["macro table", "macro", "function", "column", "index", "table", "view"];
    let (kind, name) = (kinds.into_iter().find(|kind| cursor.eat(kind))?, cursor.name()?);
    Some(match kind {
        "macro table" => scope.candidates(Role::TableFunction, &name),
        "macro" | "function" => scope.candidates(Role::Function, &name),
        "index" => vec![Object::Index(name.last().to_lowercase())],
        "column" if !cursor.sees(".") => scope.candidates(Role::Relation, &Name(name.qualifiers().to_vec())),
        _ => scope.candidates(Role::Relation, &name),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The positions at which the statements were written, in their new order.
    fn order(scripts: &[&str]) -> Vec<usize> {
        let scripts: Vec<_> = scripts.iter().map(|script| pieces_of(script, false)).collect();
        let written: Vec<String> = scripts.iter().flatten().map(|(piece, _)| piece.text.clone()).collect();
        let position = |(_, piece): (usize, Piece)| written.iter().position(|text| *text == piece.text).unwrap();
        in_dependency_order(scripts, "shop").into_iter().map(position).collect()
    }

    #[test]
    fn a_statement_waits_for_what_it_names() {
        let scripts = [
            "INSERT INTO openivm_refresh_hooks VALUES ('top', 'SELECT 1', 'after')",
            "CREATE MATERIALIZED VIEW top AS SELECT twice(n) FROM range(3), shop.Mid; CREATE INDEX ON top (n)",
            "CREATE VIEW mid AS FROM raw.t; INSERT INTO raw.t VALUES (1); CREATE MACRO twice(x) AS 2 * x",
            "CREATE TABLE raw.t (n INT); CREATE SCHEMA raw",
        ];
        assert_eq!(order(&scripts), [5, 7, 6, 3, 1, 0, 2, 4]);
    }

    #[test]
    fn columns_with_queries_and_other_schemas_are_no_dependencies() {
        let scripts = [
            "CREATE VIEW orders AS FROM staged",
            "CREATE VIEW staged AS WITH orders AS (SELECT orders FROM raw.orders) FROM orders",
        ];
        assert_eq!(order(&scripts), [1, 0]);
    }

    #[test]
    fn nothing_moves_across_a_setting_or_a_drop() {
        let fixed = "SET TimeZone = 'UTC'; CREATE VIEW b AS FROM a; CREATE VIEW a AS FROM t; RESET TimeZone";
        assert_eq!(order(&[fixed, "CREATE TABLE t (n INT)"]), [4, 0, 2, 1, 3]);
        assert_eq!(order(&["CREATE VIEW v AS FROM t; DROP TABLE t; CREATE TABLE t (n INT)"]), [0, 1, 2]);
    }

    #[test]
    fn a_bare_name_is_looked_for_in_a_views_own_schema_and_on_the_search_path() {
        assert_eq!(order(&["CREATE VIEW lib.a AS FROM b; CREATE VIEW lib.b AS SELECT 1"]), [1, 0]);
        let used = "SET search_path = 'lib,main'; CREATE MACRO f() AS (FROM t); RESET search_path";
        assert_eq!(order(&[used, "CREATE TABLE lib.t (n INT)"]), [3, 0, 1, 2]);
    }

    #[test]
    fn a_statement_that_waits_for_a_cycle_comes_after_it() {
        assert_eq!(order(&["CREATE VIEW c AS FROM b; CREATE VIEW a AS FROM b; CREATE VIEW b AS FROM a"]), [1, 2, 0]);
    }

    #[test]
    fn a_cycle_keeps_the_written_order() {
        assert_eq!(
            order(&["CREATE VIEW a AS FROM b", "CREATE VIEW b AS FROM a", "CREATE VIEW c AS FROM b"]),
            [0, 1, 2]
        );
    }
}
