//! From a view's text to its plan.

use compiler::ir::{Column, Relation, Scalar, Table};
use compiler::plan::{
    Constants, Digest, Label, MOST_COLUMNS, Plan, RefreshType, pads_array_in_struct, past_limit, rewrite,
    rewrite_without_constants, too_large_query,
};
use compiler::syntax::{CreateView, replace_tokens, tokens};
use db::{Author, DbError, DbResult, ErrorClass, Queryable, SpareScratch, library_version, params};

use super::inputs::inputs_of;
use super::options::delivery_for;
use super::reuse::Reuse;
use crate::bind::{
    Binder, Inputs, ObjectName, Pin, StandsFor, TableColumn, TableCopy, Unsupported, columns_of, mentions_unstable,
};
use crate::catalog::{Definition, Follow, SourceUse, View, database_type};
use crate::error::{Error, Result};
use crate::refresh::{is_large_table, is_own_index};
use crate::settings::{self, result_settings};
use crate::source::{self, primary_key};
use crate::transaction::{AnyTransaction, ReadTransaction, locked, search_path_of};

pub struct Compiled {
    pub definition: Definition,
    pub plan: Plan,
    pub label: Label,
    /// What it can take from the view that it replaces.
    pub reuse: Option<Reuse>,
}

/// A view that is not stored yet.
pub fn new_view(home: &str, key: &str, name: ObjectName, definition: Definition, plan: Plan) -> View {
    let mut view = View::new(home, key, name, definition, plan);
    let copies: Vec<String> = source::followed(&view).iter().filter_map(|source| source.state_table()).collect();
    view.definition.state_tables.extend(copies);
    view
}

/// A plan of operators, with the position of each of its sources among the inputs, and its digest.
type Planned = std::result::Result<(Plan, Label, Vec<(usize, Option<Digest>)>), Unsupported>;

/// For a column without an alias: `sum(a + b)` is `sum_a_b`.
fn generated_name(expression: &str) -> String {
    let mut name = String::new();
    for c in expression.chars() {
        if c.is_alphanumeric() || !name.ends_with('_') {
            name.push(if c.is_alphanumeric() { c } else { '_' });
        }
    }
    Some(name.trim_end_matches('_')).filter(|name| !name.is_empty()).unwrap_or("value").to_owned()
}

/// `given` are the names of the column list, and `defaults` what DuckDB calls the query's columns.
fn column_names(given: &[String], defaults: &[String], query: &str, inputs: &Inputs) -> Vec<String> {
    // A name that stands in the text, or in a table, was chosen by someone. DuckDB made up the others.
    let written = inputs.definitions.iter().map(|definition| definition.rest.as_str()).chain([query]).flat_map(tokens);
    let mut chosen: Vec<String> = written.filter_map(|token| token.name().or_else(|| token.string())).collect();
    chosen.extend(inputs.tables.iter().flat_map(|table| &table.columns).map(|column| column.name.clone()));
    let is_expression =
        |name: &str| name.contains(['(', '\'', '[', '.', '-']) && !chosen.iter().any(|chosen| chosen == name);
    let mut names = given.to_vec();
    for default in &defaults[given.len()..] {
        let wanted = if is_expression(default) { generated_name(default) } else { default.clone() };
        let is_taken = |name: &str| names.iter().any(|taken| taken.eq_ignore_ascii_case(name));
        let numbered = (1..).map(|n: u32| format!("{wanted}_{n}"));
        names.push(std::iter::once(wanted.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default());
    }
    names
}

fn mentions_pivot(query: &str) -> bool {
    tokens(query).any(|token| token.is_any(&["pivot", "pivot_wider"]))
}

/// The settings to bind a definition under.
pub fn binding_settings(definition: &Definition) -> std::collections::BTreeMap<String, String> {
    definition
        .settings
        .clone()
        .into_iter()
        .chain([("search_path".to_owned(), search_path_of(definition).text())])
        .collect()
}

/// A view's query, with the present name of its database where that was renamed since.
pub fn query_for_today(view: &View) -> String {
    let Definition { query, typed_in, inputs, .. } = &view.definition;
    if *typed_in == view.home
        || inputs
            .names()
            .any(|name| name.schema.eq_ignore_ascii_case(typed_in) || name.name.eq_ignore_ascii_case(typed_in))
    {
        return query.clone();
    }
    let all: Vec<_> = tokens(query).collect();
    let qualifiers = all
        .windows(2)
        .filter(|pair| pair[1].is(".") && pair[0].name().is_some_and(|name| name.eq_ignore_ascii_case(typed_in)));
    replace_tokens(query, &qualifiers.map(|pair| pair[0]).collect::<Vec<_>>(), &compiler::sql::identifier(&view.home))
}

/// The columns of a query as a subquery, which makes their names unique.
fn columns_of_query(tx: &ReadTransaction, query: &str, author: Author) -> Result<Vec<TableColumn>> {
    let subquery = format!("({query}\n)");
    tx.connection().written_by(author, |connection| columns_of(connection, &subquery)).or_else(|error| {
        // A PIVOT without an IN list has to read its table to know its columns.
        if !mentions_pivot(query) {
            return Err(error.into());
        }
        let no_rows = format!("FROM {subquery} LIMIT 0");
        let fields = tx
            .connection()
            .written_by(author, |connection| connection.start(&no_rows)?.finish().map(|results| results.fields))?;
        Ok(fields.into_iter().map(TableColumn::from).collect())
    })
}

/// The session's search path, as a view in `home` stores it.
pub(super) fn search_path_for(tx: &mut ReadTransaction, home: &str) -> Result<Vec<(Option<String>, String)>> {
    let places = tx.search_path()?.0.into_iter();
    Ok(places.map(|(catalog, schema)| (Some(catalog).filter(|catalog| catalog != home), schema)).collect())
}

pub fn compile_new(tx: &mut ReadTransaction, sql: &str, create: &CreateView, home: &str) -> Result<Compiled> {
    let typed = &sql[create.query.clone()];
    let inputs = inputs_of(tx, home, typed, true, None)?;
    let query = &inputs.runnable(typed);
    let locate = |error: DbError| match tx.in_transaction() {
        true => error,
        false => tx.connection().as_user(|user| user.located(query, error)),
    };
    let described = tx.connection().as_user(|user| user.describe(query));
    // Such a PIVOT expands into several statements, which DuckDB declines to describe.
    let has_columns_from_data =
        mentions_pivot(query) && described.as_ref().is_err_and(|error| error.class == ErrorClass::InvalidInput);
    let described = described.map_err(locate).map_err(Error::typed_at(create.query.start));
    let columns = match columns_of_query(tx, query, Author::User) {
        Ok(columns) => columns,
        Err(error) if has_columns_from_data => return Err(error.at(create.query.start)),
        Err(error) => {
            return Err(described.err().unwrap_or_else(|| {
                error.context("a view needs a query that can stand in FROM").at(create.query.start)
            }));
        }
    };
    let query_columns: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let defaults =
        described.map_or_else(|_| query_columns.clone(), |fields| fields.into_iter().map(|field| field.name).collect());
    let given = &create.columns;
    if has_columns_from_data && !given.is_empty() {
        return Err(Error::new("the view lists its columns, but its PIVOT takes them from the data")
            .with_hint("give the PIVOT an IN list of constants, or leave out the view's list")
            .at(create.query.start));
    }
    if given.len() > defaults.len() {
        return Err(Error::new(format!(
            "the view lists {} columns, but its query has {}",
            given.len(),
            defaults.len()
        ))
        .at(create.query.start));
    }
    if let Some(twice) =
        given.iter().enumerate().find(|(n, name)| given[..*n].iter().any(|earlier| earlier.eq_ignore_ascii_case(name)))
    {
        return Err(Error::new(format!("the view lists the column {} twice", twice.1)));
    }

    let definition = Definition {
        query: typed.to_owned(),
        spark_query: create.spark_query.clone(),
        query_columns,
        columns: column_names(given, &defaults, query, &inputs),
        has_column_list: !given.is_empty(),
        has_columns_from_data,
        options: create.options.clone(),
        delivery: delivery_for(tx, create, home)?,
        settings: result_settings(tx.link())?,
        search_path: search_path_for(tx, home)?,
        typed_in: home.to_owned(),
        inputs,
        sources: Vec::new(),
        refresh_type: RefreshType::FullRefresh,
        full_refresh: None,
        without_state: None,
        reads_clock: false,
        constants: Vec::new(),
        stores_constants_in_rows: false,
        unique_index: settings::UNIQUE_INDEX.get(tx.link())? && create.name.qualifiers().is_empty(),
        is_in_lake: database_type(tx.connection(), home)?.is_some_and(|kind| kind == "ducklake"),
        state_tables: Vec::new(),
        duckdb_version: library_version(),
        build_ms: 0.0,
    };
    complete(tx, definition, None)
}

/// Binds a view again, to the tables as they are now. It fails if the view is broken.
pub fn recompile(tx: &mut ReadTransaction, view: &View, unsupported: Option<Unsupported>) -> Result<Compiled> {
    let (old, query) = (&view.definition, query_for_today(view));
    let mut inputs = inputs_of(tx, &view.home, &query, true, Some(&old.inputs))?;
    let is_new_and_temporary =
        |name: &ObjectName| name.is_temporary() && !old.inputs.names().any(|known| known.is(name));
    inputs.tables.retain(|table| !is_new_and_temporary(&table.name));
    inputs.definitions.retain(|definition| !is_new_and_temporary(&definition.name));
    // `SELECT *` keeps the columns that it had, so the query sees only those, if that is enough for it.
    let mut as_it_was = inputs.clone();
    for table in as_it_was.tables.iter_mut().filter(|table| !matches!(table.stands_for, Some(StandsFor::Files(_)))) {
        if let Some(before) = old.inputs.table(&table.name) {
            let now = |column: &TableColumn| {
                table.columns.iter().find(|now| now.name.eq_ignore_ascii_case(&column.name)).cloned()
            };
            table.columns = before.columns.iter().filter_map(now).collect();
        }
    }
    let definition = Definition {
        spark_query: old.spark_query_for(&query),
        query,
        typed_in: view.home.clone(),
        inputs: as_it_was,
        duckdb_version: library_version(),
        ..old.clone()
    };
    let binds = Binder::new(&definition.inputs, &binding_settings(&definition))?.describe(&definition.query).is_ok();
    complete(tx, if binds { definition } else { Definition { inputs, ..definition } }, unsupported)
}

/// Completes a definition with its plan. With `unsupported`, the query itself is the plan.
pub fn complete(
    tx: &mut ReadTransaction,
    mut definition: Definition,
    unsupported: Option<Unsupported>,
) -> Result<Compiled> {
    let inputs = definition.inputs.clone();
    let scratch = locked(&tx.database.spare_scratch).take()?;
    let binder = Binder::within(scratch, &inputs, &binding_settings(&definition))?;
    let former_names = |name: &ObjectName| {
        definition
            .sources
            .iter()
            .filter(|known| known.name.is(name))
            .flat_map(|known| known.former_names.clone())
            .collect()
    };
    let store = tx.store()?;
    let places = inputs.tables.iter().map(|table| source::classify(&store, table, &inputs.home));
    let places = places.collect::<DbResult<Vec<(ObjectName, Follow, Option<Pin>)>>>()?;
    let source = |table: usize, columns: Vec<String>| {
        let (name, follow, pin) = places[table].clone();
        SourceUse { former_names: former_names(&name), name, columns, inherited: Vec::new(), follow, pin, digest: None }
    };
    let pivot = || Unsupported("it uses a PIVOT that takes its columns from the data".to_owned());
    let (plan, label, sources, full_refresh) = match unsupported
        .or_else(|| definition.has_columns_from_data.then(pivot))
        .map_or_else(|| plan_of_operators(tx, &definition, &binder), |given| Ok(Err(given)))?
    {
        Ok((plan, label, tables)) => {
            let sources = tables
                .into_iter()
                .enumerate()
                .map(|(position, (table, digest))| {
                    let columns = digest.as_ref().map_or_else(|| plan.columns_read(position), Digest::columns_read);
                    let inherited = plan.constants.inherited.iter().filter(|own| own.source == position);
                    let inherited = inherited.map(|own| own.name.clone()).collect();
                    SourceUse { digest, inherited, ..source(table, columns) }
                })
                .collect();
            (plan, label, sources, None)
        }
        Err(Unsupported(reason)) => {
            let columns = tx.as_defined(&definition, true, |tx| {
                columns_of_query(tx, &inputs.runnable(&definition.query), definition.author())
            })?;
            let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
            if definition.has_columns_from_data {
                definition.columns = column_names(&[], &names, &definition.query, &inputs);
                definition.query_columns.clone_from(&names);
            }
            let positions = shown_positions(&definition, &names)?;
            let plan = Plan::opaque(
                definition.columns.iter().cloned().zip(positions.iter().map(|position| columns[*position].ty())),
            );
            let sources =
                binder.tables_read(&definition.query).into_iter().map(|table| source(table, Vec::new())).collect();
            definition.query_columns = positions.into_iter().map(|position| names[position].clone()).collect();
            (plan, Label::full_refresh(), sources, Some(reason))
        }
    };
    // Views tend to be created several at a time.
    if definition.state_tables.is_empty() {
        *locked(&tx.database.spare_scratch) = SpareScratch::replacing(binder.into_scratch());
    }
    Ok(Compiled {
        definition: Definition {
            reads_clock: !plan.boundaries().is_empty() || plan.constants.reads_clock(),
            constants: plan.constant_outputs().into_iter().map(|(name, _)| name).collect(),
            sources,
            full_refresh,
            without_state: None,
            refresh_type: label.refresh_type,
            ..definition
        },
        plan,
        label,
        reuse: None,
    })
}

/// A generated column changes without a write if it, or one that it may read, calls the clock or the like.
/// Our statements would also miss a macro that it calls in place of a built-in function.
fn unstable_column(
    tx: &mut ReadTransaction,
    table: &ObjectName,
    home: &str,
    source: usize,
    query: &Relation,
) -> Result<Option<Unsupported>> {
    let connection = tx.connection();
    let generated: Vec<(String, String)> = tx.connection().all(
        "SELECT column_name, generation_expression FROM duckdb_columns()
         WHERE database_name = $1 AND schema_name = $2 AND table_name = $3 AND is_generated",
        &params![table.catalog(home), &table.schema, &table.name],
    )?;
    let is_generated = |name: &String| generated.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
    let reads_one = |operator: &&Relation| matches!(operator, Relation::Scan { table, columns } if *table == Table::Source(source) && columns.iter().any(|(name, _)| is_generated(name)));
    let macros = if generated.is_empty() { Vec::new() } else { tx.schema().shared_macro_names(connection)? };
    let calls_macro =
        |text: &str| tokens(text).filter_map(|token| token.name()).any(|name| macros.contains(&name.to_lowercase()));
    let unstable = generated
        .iter()
        .find(|(_, value)| mentions_unstable(value) || calls_macro(value))
        .filter(|_| query.operators().iter().any(reads_one));
    Ok(unstable
        .map(|(column, _)| Unsupported(format!("the generated column {column} of {table} can change without a write"))))
}

fn plan_of_operators(tx: &mut ReadTransaction, definition: &Definition, binder: &Binder) -> Result<Planned> {
    let Definition { query, inputs, .. } = definition;
    if let Some(reason) = past_limit(definition.columns.len(), MOST_COLUMNS, "columns") {
        return Ok(Err(Unsupported(reason)));
    }
    let bound = binder
        .bind(query)
        .and_then(|bound| Ok((binder.describe(query).map_err(|error| Unsupported(error.to_string()))?, bound)));
    let (described, mut bound) = match bound {
        Ok(bound) => bound,
        Err(unsupported) => return Ok(Err(unsupported)),
    };
    let positions =
        shown_positions(definition, &described.iter().map(|(name, _)| name.clone()).collect::<Vec<String>>())?;
    bound.outputs = positions.iter().map(|position| bound.outputs[*position].clone()).collect();
    if let Some(reason) = too_large_query(&bound.relation) {
        return Ok(Err(Unsupported(reason)));
    }
    // A view in a lake would keep its copy of any other source there too.
    for table in bound.sources.iter().map(|table| &inputs.tables[*table]).filter(|_| definition.is_in_lake) {
        let is_in_a_lake =
            database_type(tx.connection(), table.name.catalog(&inputs.home))?.is_some_and(|kind| kind == "ducklake");
        let is_copied = !is_in_a_lake || matches!(table.stands_for, Some(StandsFor::Files(_)));
        if let Some(column) = table.columns.iter().find(|own| is_copied && own.ty().exact_in_parquet() != own.ty()) {
            let (name, ty) = (&column.name, &column.type_name);
            return Ok(Err(Unsupported(format!(
                "a lake cannot keep an exact copy of the {ty} column {name} of {}",
                table.name
            ))));
        }
    }
    let label = Label::of(&bound.relation);
    let tables: Vec<String> = bound.sources.iter().map(|table| inputs.tables[*table].name.sql(&inputs.home)).collect();
    let catalog = tx.catalog()?;
    let constants_of = |table: &usize| {
        let TableCopy { name, stands_for, .. } = &inputs.tables[*table];
        let upstream = catalog.view_at(&inputs.home, name).filter(|_| name.catalog.is_none() && stands_for.is_none());
        upstream.map(|view| view.definition.constants.clone()).unwrap_or_default()
    };
    let inheritable: Vec<Vec<String>> = bound.sources.iter().map(constants_of).collect();
    let is_constant = |source: usize, name: &str| inheritable[source].iter().any(|own| own.eq_ignore_ascii_case(name));
    let is_own_index = |rows: &Relation, key: &Column| is_own_index(tx, rows, key, &tables);
    let (query, constants) = match definition.stores_constants_in_rows || definition.is_in_lake {
        true => {
            (rewrite(bound.relation, &bound.outputs, &bound.order, &mut bound.ids, &is_own_index), Constants::default())
        }
        false => {
            let shown = (bound.outputs.as_slice(), &mut bound.order);
            rewrite_without_constants(bound.relation, shown, &mut bound.ids, (&is_own_index, &is_constant))
        }
    };
    if let Some(reason) = pads_array_in_struct(&query) {
        return Ok(Err(Unsupported(reason)));
    }
    bound.relation = query.clone().extend(constants.given(|inherited| Scalar::null(inherited.column.ty.clone())));
    if let Err(unsupported) =
        binder.check_round_trip(&bound, positions.iter().map(|position| described[*position].1.as_str()))
    {
        return Ok(Err(unsupported));
    }
    bound.relation = query;
    for (source, table) in bound.sources.iter().enumerate() {
        if let Some(unsupported) =
            unstable_column(tx, &inputs.tables[*table].name, &inputs.home, source, &bound.relation)?
        {
            return Ok(Err(unsupported));
        }
    }
    let keys =
        bound.sources.iter().map(|table| primary_key(tx.connection(), &inputs.home, &inputs.tables[*table].name));
    let keys = keys.collect::<std::result::Result<Vec<Vec<String>>, _>>()?;
    let outputs: Vec<(String, Column)> = definition.columns.iter().cloned().zip(bound.outputs).collect();
    let mut sources = Vec::new();
    for (source, table) in bound.sources.into_iter().enumerate() {
        let is_kept =
            matches!(inputs.tables[table].stands_for, Some(StandsFor::Files(_))) && !definition.is_append_only();
        // Its sums would not be exact in a lake.
        let digest = (is_kept && !definition.is_in_lake)
            .then(|| Digest::split_off(&mut bound.relation, source, &mut bound.ids))
            .flatten();
        sources.push((table, digest));
    }
    let is_limit = |operator: &&Relation| matches!(operator, Relation::Limit { .. } | Relation::Window { .. });
    let may_limit = !definition.stores_constants_in_rows && bound.relation.operators().iter().any(is_limit);
    let has_large_source = may_limit && tables.iter().any(|table| is_large_table(tx, table));
    let plan =
        Plan { constants, ..Plan::new(bound.relation, outputs, bound.order, bound.ids, (&keys, has_large_source)) };
    Ok(plan.too_large().map_or(Ok((plan, label, sources)), |reason| Err(Unsupported(reason))))
}

/// Which of a query's present columns the view shows.
fn shown_positions(definition: &Definition, present: &[String]) -> Result<Vec<usize>> {
    let position = |name: &String| present.iter().position(|present| present.eq_ignore_ascii_case(name));
    match definition.query_columns.iter().find(|name| position(name).is_none()) {
        None => Ok(definition.query_columns.iter().filter_map(position).collect()),
        Some(_) if present.len() == definition.query_columns.len() => Ok((0..present.len()).collect()),
        Some(lost) => Err(Error::new(format!("its query no longer has the column {lost}"))),
    }
}
