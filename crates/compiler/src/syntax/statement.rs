//! Routes a statement, and parses those that openivm runs itself.

use std::ops::Range;

use super::clauses::{if_exists, last_view_name, options, view_name};
use super::cursor::{Cursor, Parsed, SyntaxError};
use super::lexer::tokens;
use super::{
    CreateIndex, CreateObject, IfExists, Name, Pipeline, Timing, Token, TokenKind, Verb, ViewChange, Write, create,
    pipeline, view, write,
};

/// DuckDB's parser slows down sharply with nesting, and its binder recurses.
const DEEPEST_NESTING: usize = 500;

#[derive(Debug)]
pub enum Statement {
    /// Nothing but comments.
    Empty,
    /// Changes nothing.
    Read,
    /// `SHOW TABLES`, or with `all`, `SHOW ALL TABLES`.
    ShowTables {
        all: bool,
    },
    Begin,
    Commit,
    Rollback,
    Write(Write),
    Prepare {
        name: String,
        write: Option<Write>,
    },
    Execute(String),
    Schema(SchemaChange),
    /// `ATTACH`, `USE`, `SET` and whatever else of DuckDB's may change what names mean.
    Environment {
        attaches: bool,
    },
    /// `SET` or `RESET` of one of our settings; the name lacks its prefix.
    Set {
        name: String,
        position: usize,
    },
    /// `LOAD openivm` or `INSTALL openivm`.
    LoadExtension,
    CreateView(CreateView),
    /// `materialized` is false for `DROP VIEW`, which is ours only if the view is.
    DropView {
        name: Name,
        if_exists: bool,
        cascade: bool,
        materialized: bool,
    },
    ChangeView(ViewChange),
    /// `SHOW MATERIALIZED VIEWS`.
    ShowViews,
    ShowCreate(Name),
    /// Without `views` it refreshes all. `shows_diff` tells `REFRESH` from the pragmas.
    Refresh {
        views: Vec<Name>,
        shows_diff: bool,
        pipeline: bool,
    },
    /// `PRAGMA refresh_status`, `refresh_cost` or `refresh_history`.
    Report {
        pragma: String,
        view: Name,
    },
    ExplainView(Name),
    ExplainCreate(CreateView),
    SetCapture {
        table: Name,
        capture: String,
    },
    /// `PRAGMA move_registry`, or with `is_lost`, `PRAGMA replace_registry`.
    MoveRegistry {
        catalog: String,
        schema: String,
        is_lost: bool,
    },
    Pipeline(Pipeline),
}

#[derive(Debug)]
pub struct CreateView {
    pub name: Name,
    pub if_exists: IfExists,
    pub columns: Vec<String>,
    pub timing: Option<Timing>,
    pub options: Vec<(String, String)>,
    /// Where the query is in the statement.
    pub query: Range<usize>,
    /// What the query was translated from.
    pub spark_query: Option<String>,
    /// `WITH NO DATA`.
    pub has_no_data: bool,
}

#[derive(Debug, Default)]
pub struct SchemaChange {
    pub altered: Option<(Name, Alteration)>,
    pub cascade: bool,
    /// For `CREATE ... AS query`, where the query starts: it only reads what it names.
    pub subject_end: Option<usize>,
    pub created: Option<CreateObject>,
    /// For `DROP FUNCTION`, which is ours only if a job template has this name.
    pub dropped_function: Option<String>,
    pub created_index: Option<CreateIndex>,
    /// For `DROP INDEX`, which is ours only if a materialized view has this index.
    pub dropped_index: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alteration {
    RenameTo(String),
    RenameColumn {
        from: String,
        to: String,
    },
    /// Writes new values into a column, which no trigger sees.
    Retype(String),
    NewTrigger,
    Other,
}

pub fn route(sql: &str) -> Parsed<Statement> {
    route_in(sql, &|| false)
}

/// `reads_spark` is asked only for a statement about a materialized view.
pub fn route_in(sql: &str, reads_spark: &dyn Fn() -> bool) -> Parsed<Statement> {
    let mut cursor = Cursor::in_dialect(sql, reads_spark);
    check_nesting(&cursor.tokens)?;
    let Some(first) = cursor.peek() else { return Ok(Statement::Empty) };
    let cascade = cursor.tokens.last().is_some_and(|token| token.is("cascade"));
    let ours = match first.text.to_ascii_lowercase().as_str() {
        "begin" | "start" => Some(Statement::Begin),
        "commit" | "end" => Some(Statement::Commit),
        "rollback" | "abort" => Some(Statement::Rollback),
        "create" => Some(create_any(&mut cursor)?),
        "drop" => Some(drop_any(&mut cursor, cascade)?),
        "pause" => Some(Statement::Pipeline(pipeline::control(&mut cursor, Verb::Pause)?)),
        "resume" if cursor.eat("resume publishing") => {
            Some(cursor.expect_end().map(|()| Statement::ChangeView(ViewChange::ResumePublishing))?)
        }
        "resume" => Some(Statement::Pipeline(pipeline::control(&mut cursor, Verb::Resume)?)),
        "fire" => Some(Statement::Pipeline(pipeline::control(&mut cursor, Verb::Fire)?)),
        "alter" => Some(alter(&mut cursor, cascade)?),
        "pragma" if cursor.sees("pragma import_database") || cursor.sees("pragma copy_database") => {
            Some(Statement::Schema(SchemaChange::default()))
        }
        "comment" if cursor.sees("comment on materialized view") => Some(view::comment(&mut cursor)?),
        "import" | "comment" => Some(Statement::Schema(SchemaChange::default())),
        "copy" if cursor.sees("copy from database") => Some(Statement::Schema(SchemaChange::default())),
        "refresh" => Some(view::refresh(&mut cursor)?),
        "pragma" => Some(pragma(&mut cursor)?),
        "set" | "reset" => Some(set(&mut cursor)),
        "load" | "install" if cursor.tokens.get(1).is_some_and(names_us) => Some(Statement::LoadExtension),
        "attach" | "detach" => Some(Statement::Environment { attaches: true }),
        "use" | "load" | "install" => Some(Statement::Environment { attaches: false }),
        "explain" => explain(sql, &mut cursor)?,
        "show" if cursor.tokens.len() == 2 && cursor.sees("show tables") => Some(Statement::ShowTables { all: false }),
        "show" if cursor.sees("show all tables") => Some(Statement::ShowTables { all: true }),
        "show" => view::show(&mut cursor)?,
        "prepare" | "execute" => {
            cursor.at += 1;
            cursor.identifier().map(|name| name.to_ascii_lowercase()).map(|name| match first.is("prepare") {
                true => Statement::Prepare { name, write: write::analyse(&mut cursor).map(Write::without_text) },
                false => Statement::Execute(name),
            })
        }
        _ => None,
    };
    Ok(ours.or_else(|| write::analyse(&mut cursor).map(Statement::Write)).unwrap_or(Statement::Read))
}

fn check_nesting(tokens: &[Token]) -> Parsed<()> {
    let mut depth = 0usize;
    for token in tokens.iter().filter(|token| token.kind == TokenKind::Symbol) {
        match token.text {
            "(" | "[" | "{" if depth == DEEPEST_NESTING => {
                let message = format!("brackets are nested deeper than the limit of {DEEPEST_NESTING}");
                return Err(SyntaxError { message, position: token.start });
            }
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn names_us(token: &Token) -> bool {
    token.name().or_else(|| token.string()).is_some_and(|name| name.eq_ignore_ascii_case("openivm"))
}

fn create_any(cursor: &mut Cursor) -> Parsed<Statement> {
    cursor.expect("create")?;
    let (or_replace, start) = (cursor.eat("or replace"), cursor.at);
    if let Some(view) = create_view(cursor, or_replace)? {
        return Ok(Statement::CreateView(view));
    }
    if let Some(ours) = pipeline::create(cursor, or_replace)? {
        return Ok(Statement::Pipeline(ours));
    }
    let created = create::object(cursor, or_replace)?;
    cursor.at = start;
    let mut change = SchemaChange { created, created_index: view::create_index(cursor), ..SchemaChange::default() };
    cursor.at = start;
    if cursor.sees("trigger") {
        cursor.skip_to(&["on"]);
        change.altered = cursor.eat("on").then(|| cursor.name()).flatten().map(|table| (table, Alteration::NewTrigger));
    } else {
        change.subject_end = Some(cursor.skip_to(&["as"]).end).filter(|_| cursor.sees("as"));
    }
    Ok(Statement::Schema(change))
}

fn drop_any(cursor: &mut Cursor, cascade: bool) -> Parsed<Statement> {
    if let Some(ours) = pipeline::drop_trigger(cursor)
        .map(Statement::Pipeline)
        .map_or_else(|| drop_view(cursor), |ours| Ok(Some(ours)))?
    {
        return Ok(ours);
    }
    let drops_function = cursor.eat("drop function if exists") || cursor.eat("drop function");
    let dropped_function = drops_function.then(|| cursor.identifier()).flatten().filter(|_| cursor.peek().is_none());
    let dropped_index = view::dropped_index(cursor);
    Ok(Statement::Schema(SchemaChange { cascade, dropped_function, dropped_index, ..SchemaChange::default() }))
}

/// What follows `CREATE [OR REPLACE]`.
fn create_view(cursor: &mut Cursor, or_replace: bool) -> Parsed<Option<CreateView>> {
    if cursor.sees("temp materialized") || cursor.sees("temporary materialized") {
        return Err(SyntaxError {
            message: "a materialized view cannot be temporary".into(),
            position: cursor.offset(),
        });
    }
    if !cursor.eat("materialized") {
        return Ok(None);
    }
    cursor.expect("view")?;
    let if_exists = if_exists(cursor, or_replace)?;
    let name = view_name(cursor)?;
    let columns = match cursor.sees("(") {
        true => cursor.identifier_list().ok_or_else(|| cursor.expected("column names, as in (a, b)"))?,
        false => Vec::new(),
    };
    let mut timing = pipeline::timing(cursor)?;
    let options = if cursor.eat("with") { options(cursor)? } else { Vec::new() };
    if timing.is_none() {
        timing = pipeline::timing(cursor)?;
    }
    cursor.expect("as")?;
    let has_no_data = view::without_data_clause(cursor);
    if cursor.peek().is_none() {
        return Err(cursor.expected("a query"));
    }
    let query = cursor.offset()..cursor.end();
    if write::analyse(cursor).is_some() {
        return Err(SyntaxError { message: "a view's query cannot write to a table".into(), position: query.start });
    }
    Ok(Some(CreateView { name, if_exists, columns, timing, options, query, spark_query: None, has_no_data }))
}

fn drop_view(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    let materialized = cursor.eat("drop materialized view");
    if !materialized && !cursor.eat("drop view") {
        return Ok(None);
    }
    let if_exists = cursor.eat("if exists");
    let name = view_name(cursor);
    let cascade = !cursor.eat("restrict") && cursor.eat("cascade");
    match name.and_then(|name| cursor.expect_end().map(|()| name)) {
        Ok(name) => Ok(Some(Statement::DropView { name, if_exists, cascade, materialized })),
        Err(error) if materialized => Err(error),
        Err(_) => Ok(None),
    }
}

/// Whether a query in the statement writes a table.
pub fn has_write(sql: &str) -> bool {
    write::analyse(&mut Cursor::new(sql)).is_some()
}

fn alter(cursor: &mut Cursor, cascade: bool) -> Parsed<Statement> {
    if cursor.eat("alter materialized view") {
        return view::alter(cursor);
    }
    let names_relation = cursor.eat("alter table") || cursor.eat("alter view");
    cursor.eat("if exists");
    let Some(table) = cursor.name().filter(|_| names_relation) else {
        return Ok(Statement::Schema(SchemaChange::default()));
    };
    if cursor.eat("set capture") {
        let capture = cursor
            .take(|token| token.is_any(&["auto", "triggers", "snapshot"]).then(|| token.text.to_ascii_lowercase()));
        let capture = capture.ok_or_else(|| cursor.expected("AUTO, TRIGGERS or SNAPSHOT"))?;
        return cursor.expect_end().map(|()| Statement::SetCapture { table, capture });
    }
    Ok(Statement::Schema(SchemaChange {
        altered: Some((table, alteration(cursor).unwrap_or(Alteration::Other))),
        cascade,
        ..SchemaChange::default()
    }))
}

fn alteration(cursor: &mut Cursor) -> Option<Alteration> {
    if cursor.eat("rename to") {
        return Some(Alteration::RenameTo(cursor.name()?.last().to_owned()));
    }
    let renames = cursor.eat("rename");
    if !renames && !cursor.eat("alter") {
        return None;
    }
    cursor.eat("column");
    let column = cursor.identifier()?;
    if renames {
        return cursor.eat("to").then_some(Alteration::RenameColumn { from: column, to: cursor.identifier()? });
    }
    (cursor.eat("type") || cursor.eat("set data type")).then_some(Alteration::Retype(column))
}

fn pragma(cursor: &mut Cursor) -> Parsed<Statement> {
    cursor.expect("pragma")?;
    let position = cursor.offset();
    let pragma = cursor.identifier().unwrap_or_default().to_ascii_lowercase();
    if let Some(name) = pragma.strip_prefix("openivm_") {
        return Ok(Statement::Set { name: name.to_owned(), position });
    }
    let moves = ["move_registry", "replace_registry"].contains(&pragma.as_str());
    if !moves
        && !["refresh", "refresh_options", "refresh_pipeline", "refresh_status", "refresh_cost", "refresh_history"]
            .contains(&pragma.as_str())
    {
        return Ok(Statement::Environment { attaches: false });
    }
    let mut arguments = Vec::new();
    while cursor.eat(if arguments.is_empty() { "(" } else { "," }) {
        let argument = cursor.take(|token| token.string().or_else(|| token.name().map(|_| token.text.to_owned())));
        arguments.push(argument.ok_or_else(|| cursor.expected("a name in quotes"))?);
    }
    let wanted = match pragma.as_str() {
        "refresh_options" => 3,
        "refresh_pipeline" => arguments.len().max(1),
        _ if moves => arguments.len().clamp(1, 2),
        _ => 1,
    };
    if arguments.len() != wanted {
        let example = match wanted {
            _ if moves => "'catalog', 'schema'",
            3 => "'catalog', 'schema', 'view'",
            _ => "'view'",
        };
        return Err(SyntaxError { message: format!("expected PRAGMA {pragma}({example})"), position });
    }
    cursor.expect(")")?;
    cursor.expect_end()?;
    let mut views: Vec<Name> = arguments.iter().map(|argument| Name::parse(argument)).collect();
    Ok(match pragma.as_str() {
        _ if moves => Statement::MoveRegistry {
            catalog: arguments.remove(0),
            schema: arguments.pop().unwrap_or_default(),
            is_lost: pragma == "replace_registry",
        },
        "refresh_options" => Statement::Refresh { views: vec![Name(arguments)], shows_diff: false, pipeline: false },
        "refresh" | "refresh_pipeline" => {
            Statement::Refresh { views, shows_diff: false, pipeline: pragma != "refresh" }
        }
        _ => Statement::Report { pragma, view: views.remove(0) },
    })
}

fn set(cursor: &mut Cursor) -> Statement {
    cursor.at += 1;
    let _scoped = ["global", "session", "local"].iter().any(|scope| cursor.eat(scope));
    let position = cursor.offset();
    match cursor.identifier().unwrap_or_default().to_ascii_lowercase().strip_prefix("openivm_") {
        Some(name) => Statement::Set { name: name.to_owned(), position },
        None => Statement::Environment { attaches: false },
    }
}

fn explain(sql: &str, cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    cursor.expect("explain")?;
    if cursor.eat("materialized view") {
        return Ok(Some(Statement::ExplainView(last_view_name(cursor)?)));
    }
    if cursor.eat("create") {
        let or_replace = cursor.eat("or replace");
        return Ok(create_view(cursor, or_replace)?.map(Statement::ExplainCreate));
    }
    let mut runs = cursor.eat("analyze") || cursor.eat("analyse");
    let starts_query = |token: &Token| token.is_any(&["select", "with", "from", "values", "("]);
    if !cursor.tokens.get(cursor.at + 1).is_some_and(starts_query) && cursor.eat("(") {
        let options = cursor.skip_to(&[]);
        runs |= tokens(&sql[options]).any(|token| token.is_any(&["analyze", "analyse"]));
        cursor.eat(")");
    }
    let position = cursor.offset();
    if !runs || cursor.sees("explain") {
        return Ok(write::analyse(cursor).map(Write::without_reach).map(Statement::Write));
    }
    // The statement really runs, so it has all its usual effects.
    Ok(match route(&sql[position..]) {
        Ok(Statement::Write(write)) => Some(Statement::Write(write.without_text())),
        Ok(Statement::Schema(SchemaChange { altered, cascade, .. })) => {
            Some(Statement::Schema(SchemaChange { altered, cascade, ..SchemaChange::default() }))
        }
        Ok(Statement::DropView { cascade, .. }) => {
            Some(Statement::Schema(SchemaChange { cascade, ..SchemaChange::default() }))
        }
        Ok(same @ (Statement::Execute(_) | Statement::Environment { .. } | Statement::Prepare { .. })) => Some(same),
        Ok(Statement::Begin | Statement::Commit | Statement::Rollback) => {
            return Err(SyntaxError { message: "EXPLAIN ANALYZE cannot start or end a transaction".into(), position });
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const WORDS: [&str; 55] = [
        "with no data",
        "concurrently",
        "index",
        "show",
        "comment on",
        "is",
        "all",
        "trigger",
        "function",
        "table",
        "like",
        "fire",
        "refresh every",
        "scheduled",
        "alter materialized view",
        "create",
        "or replace",
        "materialized view",
        "if not exists",
        "v",
        "\"a\"\"b\"",
        ".",
        "(",
        ")",
        ",",
        "as",
        "select 1",
        "with",
        "'k'",
        "=",
        "drop",
        "view",
        "cascade",
        "alter table",
        "rename",
        "to",
        "set capture",
        "pragma",
        "refresh",
        "explain",
        "merge into",
        "using",
        "on",
        "when",
        "insert into",
        "on conflict",
        "do update",
        "update",
        "set",
        "from",
        "where",
        "'",
        "\"",
        "case",
        "end",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_words_are_routed_or_refused_at_a_place_in_them(words in prop::collection::vec(prop::sample::select(&WORDS[..]), 0..12)) {
            let sql = words.join(" ");
            if let Err(error) = route(&sql) {
                prop_assert!(sql.is_char_boundary(error.position));
            }
        }

        #[test]
        fn a_view_keeps_its_name_and_query_through_case_and_comments(
            name in "[a-zA-Z \"'.;é表-]{1,8}",
            gap in prop::sample::select(&[" ", "\r\n", " /* as */ ", " -- as\n"][..]),
        ) {
            let quoted = format!("\"{}\"", name.replace('"', "\"\""));
            let sql = ["Create", "mATERIALIZED", "VIEW", &quoted, "as", "SELECT 'As'", ""].join(gap);
            let Ok(Statement::CreateView(view)) = route(&sql) else { panic!("not routed: {sql}") };
            prop_assert_eq!(view.name, Name(vec![name]));
            prop_assert_eq!(&sql[view.query], "SELECT 'As'");
        }
    }
}
