//! A connection: statements, settings and interruption.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libduckdb_sys::v2 as c;

use super::handle::{ErrorSlot, Owned, call, output, value_text};
use super::resolution::Resolution;
use super::result::{Field, Results, fields};
use super::{DbError, DbResult, Instance, Scope};

/// The optimizers that read a table's other columns late, through a join on `rowid`.
pub const ROW_ID_OPTIMIZERS: &str = "late_materialization,top_n_window_elimination";

pub struct Connection {
    shared: Arc<Shared>,
    pub(super) resolution: Resolution,
}

struct Shared {
    handle: Owned<c::_duckdb_v2_connection>,
    /// Carries an interrupt that came between two of the statements which one user statement became.
    interrupted: AtomicBool,
    instance: Arc<Instance>,
}

// SAFETY: other threads reach the handle only through `Interrupter`, whose calls DuckDB allows from any thread.
unsafe impl Sync for Shared {}

/// Cancels and watches a connection's work from another thread. It does not keep the database open.
#[derive(Clone)]
pub struct Interrupter(std::sync::Weak<Shared>);

impl Interrupter {
    pub fn interrupt(&self) {
        if let Some(shared) = self.0.upgrade() {
            shared.interrupted.store(true, Ordering::SeqCst);
            // SAFETY: `shared` keeps the connection alive.
            unsafe { c::duckdb_v2_connection_interrupt(shared.handle.raw, null_mut()) };
        }
    }

    /// How far the running statement has come, from 0 to 100, where DuckDB can tell.
    pub fn percent_done(&self) -> Option<f64> {
        let shared = self.0.upgrade()?;
        let (mut done, mut total) = (0, 0);
        // SAFETY: `shared` keeps the connection alive.
        let percent = output(-1.0, |percent, error| unsafe {
            c::duckdb_v2_connection_progress_get(shared.handle.raw, percent, &mut done, &mut total, error)
        });
        percent.ok().filter(|percent| *percent >= 0.0)
    }
}

/// One row of a small result, as text.
#[derive(Debug, Clone, Default)]
pub struct Row(pub Vec<Option<String>>);

impl Row {
    pub fn optional(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    pub fn text(&self, column: usize) -> &str {
        self.optional(column).unwrap_or_default()
    }

    /// Zero for NULL, which is what a sum over no rows gives.
    pub fn number<T: std::str::FromStr + Default>(&self, column: usize) -> T {
        self.text(column).parse().unwrap_or_default()
    }

    pub fn flag(&self, column: usize) -> bool {
        matches!(self.text(column), "true" | "t")
    }
}

// SAFETY, for every block below: the handles passed are live, and every string outlives its call.
impl Connection {
    pub fn new(instance: &Arc<Instance>) -> DbResult<Self> {
        let handle = Owned::new(c::duckdb_v2_connection_destroy, |out, error| unsafe {
            c::duckdb_v2_connection_create(instance.handle.raw, out, error)
        })?;
        let shared = Shared { handle, interrupted: AtomicBool::new(false), instance: instance.clone() };
        let connection = Self { shared: Arc::new(shared), resolution: Resolution::default() };
        connection.set("errors_as_json", "true")?;
        Ok(connection)
    }

    fn raw(&self) -> c::duckdb_v2_connection_handle {
        self.shared.handle.raw
    }

    pub(super) fn factory(&self) -> DbResult<c::duckdb_v2_factory_handle> {
        output(null_mut(), |out, error| unsafe { c::duckdb_v2_connection_get_factory(self.raw(), out, error) })
    }

    pub fn interrupter(&self) -> Interrupter {
        Interrupter(Arc::downgrade(&self.shared))
    }

    pub fn forget_interrupt(&self) {
        self.shared.interrupted.store(false, Ordering::SeqCst);
    }

    /// Starts one statement. It has no lasting effect until its results are read to the end.
    pub fn start(&self, sql: &str) -> DbResult<Results> {
        self.start_parsed(&self.parse(sql)?)
    }

    pub(super) fn start_parsed(&self, statement: &Owned<c::_duckdb_v2_sql_statement>) -> DbResult<Results> {
        self.resolve_names()?;
        self.start_unresolved(statement)
    }

    pub(super) fn start_unresolved(&self, statement: &Owned<c::_duckdb_v2_sql_statement>) -> DbResult<Results> {
        if self.shared.interrupted.swap(false, Ordering::SeqCst) {
            return Err(DbError::interrupted());
        }
        let result = Owned::new(c::duckdb_v2_result_destroy, |out, error| unsafe {
            c::duckdb_v2_statement_execute(self.raw(), statement.raw, null(), null(), 0, out, error)
        })?;
        Results::new(result)
    }

    /// Runs one statement, and gives the number of rows that it wrote.
    pub fn execute(&self, sql: &str) -> DbResult<u64> {
        Scope::plain(self).execute(sql)
    }

    pub fn query(&self, sql: &str) -> DbResult<Vec<Row>> {
        Scope::plain(self).query(sql)
    }

    pub fn query_row(&self, sql: &str) -> DbResult<Row> {
        Ok(self.query(sql)?.into_iter().next().unwrap_or_default())
    }

    /// The columns that a statement would give. Nothing runs, and a failure leaves the transaction usable.
    pub fn describe(&self, sql: &str) -> DbResult<Vec<Field>> {
        let statement = self.parse(sql)?;
        self.resolve_names()?;
        fields(&Owned::new(c::duckdb_v2_schema_destroy, |out, error| unsafe {
            c::duckdb_v2_statement_bind(self.raw(), statement.raw, out, null_mut(), error)
        })?)
    }

    pub fn check_syntax(&self, sql: &str) -> DbResult<()> {
        self.parse(sql).map(drop)
    }

    /// An error of [`Self::describe`] with its position, which costs any open transaction its life.
    pub fn located(&self, sql: &str, error: DbError) -> DbError {
        const EXPLAIN: &str = "EXPLAIN ";
        let again = error.position.is_none().then(|| self.execute(&format!("{EXPLAIN}{sql}")).err()).flatten();
        DbError {
            position: again.and_then(|again| again.position?.checked_sub(EXPLAIN.len())).or(error.position),
            ..error
        }
    }

    /// Turns off the rewrites by which DuckDB 2.0.0 itself joins on `rowid`, which corrupts memory. They are settings
    /// of the whole instance, so this is due again after the user may have changed those.
    pub fn avoid_row_id_joins(&self) -> DbResult<()> {
        if !self.shared.instance.is_first_release {
            return Ok(());
        }
        let disabled = self.setting("disabled_optimizers")?;
        let mut names: Vec<&str> = disabled.split(',').filter(|name| !name.is_empty()).collect();
        if ROW_ID_OPTIMIZERS.split(',').any(|name| !names.contains(&name)) {
            names.push(ROW_ID_OPTIMIZERS);
            self.set("disabled_optimizers", &names.join(","))?;
        }
        if self.setting("asof_loop_join_threshold")? != "0" {
            self.set("asof_loop_join_threshold", "0")?;
        }
        Ok(())
    }

    pub(super) fn parse(&self, sql: &str) -> DbResult<Owned<c::_duckdb_v2_sql_statement>> {
        let text = CString::new(sql).map_err(|error| DbError {
            position: Some(error.nul_position()),
            ..DbError::new("Parser", "the statement holds a NUL character")
        })?;
        let statements = Owned::new(c::duckdb_v2_statement_iterator_destroy, |out, error| unsafe {
            if self.shared.instance.is_first_release {
                // The one function whose signature differs: 2.0.1 added its third parameter.
                type Before = unsafe extern "C" fn(
                    c::duckdb_v2_connection_handle,
                    *const c_char,
                    *mut c::duckdb_v2_statement_iterator_handle,
                    ErrorSlot,
                ) -> c::DUCKDB_V2_ERROR;
                return std::mem::transmute::<*const (), Before>(c::duckdb_v2_parse_sql as *const ())(
                    self.raw(),
                    text.as_ptr(),
                    out,
                    error,
                );
            }
            c::duckdb_v2_parse_sql(self.raw(), text.as_ptr(), false, out, error)
        })?;
        let next = || {
            Owned::new(c::duckdb_v2_sql_statement_destroy, |out, error| unsafe {
                c::duckdb_v2_statement_iterator_next(statements.raw, out, error)
            })
        };
        let first = next()?;
        if first.raw.is_null() || !next()?.raw.is_null() {
            return Err(DbError::new("Parser", "expected exactly one statement"));
        }
        Ok(first)
    }

    fn config(&self) -> DbResult<c::duckdb_v2_config_handle> {
        output(null_mut(), |out, error| unsafe { c::duckdb_v2_connection_get_config(self.raw(), out, error) })
    }

    /// Reads a setting without a query, so also in a failed transaction.
    pub fn setting(&self, name: &str) -> DbResult<String> {
        let (config, mut scope) = (self.config()?, c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_DEFAULT);
        value_text(&Owned::new(c::duckdb_v2_value_destroy, |out, error| unsafe {
            c::duckdb_v2_config_get_option_value(config, &name.into(), out, &mut scope, error)
        })?)
    }

    pub fn set(&self, name: &str, value: &str) -> DbResult<()> {
        let (config, scope) = (self.config()?, c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_DEFAULT);
        call(|error| unsafe { c::duckdb_v2_config_set_option_text(config, &name.into(), &value.into(), scope, error) })
    }

    /// Makes a setting known to `SET`, `RESET` and `current_setting` on every connection of the instance.
    pub fn register_setting(&self, name: &str, type_name: &str, default: &str, description: &str) -> DbResult<()> {
        let (factory, ty) = (self.factory()?, self.logical_type(type_name)?);
        unsafe {
            let option = Owned::new(c::duckdb_v2_custom_option_destroy, |out, error| {
                c::duckdb_v2_custom_option_create(factory, out, error)
            })?;
            let default = Owned::new(c::duckdb_v2_value_destroy, |out, error| {
                c::duckdb_v2_value_create_varchar(factory, &default.into(), out, error)
            })?;
            call(|error| c::duckdb_v2_custom_option_set_name(option.raw, &name.into(), error))?;
            call(|error| c::duckdb_v2_custom_option_set_type(option.raw, ty.raw, error))?;
            call(|error| c::duckdb_v2_custom_option_set_default_value(option.raw, default.raw, error))?;
            call(|error| c::duckdb_v2_custom_option_set_description(option.raw, &description.into(), error))?;
            call(|error| c::duckdb_v2_connection_register_custom_option(self.raw(), option.raw, error))
        }
    }

    pub(super) fn logical_type(&self, name: &str) -> DbResult<Owned<c::_duckdb_v2_logical_type>> {
        let factory = self.factory()?;
        Owned::new(c::duckdb_v2_logical_type_destroy, |out, error| unsafe {
            c::duckdb_v2_factory_create_type_from_text(factory, &name.into(), out, error)
        })
    }

    pub(super) fn varchar(&self) -> DbResult<Owned<c::_duckdb_v2_logical_type>> {
        let (factory, id) = (self.factory()?, c::DUCKDB_V2_LOGICAL_TYPE_ID::DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR);
        Owned::new(c::duckdb_v2_logical_type_destroy, |out, error| unsafe {
            c::duckdb_v2_factory_create_type_from_id(factory, id, null(), null(), 0, out, error)
        })
    }
}
