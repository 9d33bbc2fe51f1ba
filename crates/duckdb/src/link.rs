//! The C calls of one connection: statements, settings and interruption.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use libduckdb_sys::v2 as c;

use super::error::{DbError, DbResult, ErrorClass};
use super::handle::{
    Borrowed, ErrorSlot, Factory, Owned, Prepared, Schema, Statement, ValueHandle, call, copy_text, output, value_text,
};
use super::instance::Instance;
use super::result::Results;
use super::types::Field;
use super::value::Value;

/// The optimizers that read a table's other columns late, through a join on `rowid`.
pub const ROW_ID_OPTIMIZERS: &str = "late_materialization,top_n_window_elimination";

const OPTIMIZER: &str = "enable_optimizer";

pub struct Link {
    shared: Arc<Shared>,
    // A connection runs one statement at a time, and these cells keep two threads from sharing it.
    has_changed_catalog: Cell<bool>,
    /// Set while the session has a value of its own for [`OPTIMIZER`], which is the one that it had before.
    own_optimizer_setting: RefCell<Option<String>>,
    holds_commits: Cell<bool>,
    /// The settings that are to follow the instance again, once a statement can run.
    to_reset: RefCell<Vec<String>>,
}

struct Shared {
    // The handle is dropped before the instance that it points into.
    handle: Owned<'static, c::_duckdb_v2_connection>,
    /// Carries an interrupt that came between two of the statements which one user statement became.
    interrupted: AtomicBool,
    /// See [`Link::shielded`].
    is_shielded: Mutex<bool>,
    instance: Arc<Instance>,
}

// SAFETY: DuckDB does not tie a connection to the thread that made it.
unsafe impl Send for Shared {}
// SAFETY: other threads reach the handle only through `Interrupter`, whose calls DuckDB allows from any thread.
unsafe impl Sync for Shared {}

/// Keeps a connection's handle from being destroyed.
pub struct KeptAlive(Arc<Shared>);

impl KeptAlive {
    /// Says once whether an interrupt came that no statement has met.
    pub fn take_interrupt(&self) -> bool {
        self.0.interrupted.swap(false, Ordering::SeqCst)
    }
}

/// Cancels a session's work from another thread. It does not keep the database open.
#[derive(Debug, Clone)]
pub struct Interrupter(Weak<Shared>);

impl Interrupter {
    /// Makes the running statement fail with [`ErrorClass::Interrupt`], also while it waits for the write lock.
    pub fn interrupt(&self) {
        if let Some(shared) = self.0.upgrade() {
            shared.interrupted.store(true, Ordering::SeqCst);
            let is_shielded = shared.is_shielded.lock().unwrap_or_else(PoisonError::into_inner);
            if !*is_shielded {
                // SAFETY: `shared` keeps the connection alive.
                unsafe { c::duckdb_v2_connection_interrupt(shared.handle.raw, null_mut()) };
            }
        }
    }

    /// How far the running statement has come, from 0 to 100, where DuckDB can tell.
    #[doc(hidden)]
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

/// The parameters that a statement names, with their values.
pub(super) struct Arguments<'a> {
    names: Vec<String>,
    values: Vec<ValueHandle<'a>>,
}

impl Arguments<'_> {
    /// Calls `execute` with the names, the values and their number.
    pub fn pass<T>(
        &self,
        execute: impl FnOnce(*const c::duckdb_v2_str, *const c::duckdb_v2_value_handle, u64) -> T,
    ) -> T {
        let names: Vec<c::duckdb_v2_str> = self.names.iter().map(|name| name.as_str().into()).collect();
        let values: Vec<_> = self.values.iter().map(|value| value.raw).collect();
        if values.is_empty() {
            execute(null(), null(), 0)
        } else {
            execute(names.as_ptr(), values.as_ptr(), values.len() as u64)
        }
    }
}

impl Link {
    pub fn new(instance: &Arc<Instance>) -> DbResult<Self> {
        // SAFETY: the instance is live, and `Shared` keeps it so.
        let handle = Owned::new(c::duckdb_v2_connection_destroy, |out, error| unsafe {
            c::duckdb_v2_connection_create(instance.handle.raw, out, error)
        })?;
        let shared = Shared {
            handle,
            interrupted: AtomicBool::new(false),
            is_shielded: Mutex::default(),
            instance: instance.clone(),
        };
        let link = Self {
            shared: Arc::new(shared),
            has_changed_catalog: Cell::default(),
            own_optimizer_setting: RefCell::default(),
            holds_commits: Cell::default(),
            to_reset: RefCell::default(),
        };
        link.set("errors_as_json", "true")?;
        // The first connection is made before the instance is shared.
        if !instance.has_own_functions.swap(true, Ordering::SeqCst) {
            link.register_row_hash()?;
            link.close_side_door()?;
        }
        Ok(link)
    }

    pub(super) fn raw(&self) -> c::duckdb_v2_connection_handle {
        self.shared.handle.raw
    }

    pub(super) fn factory(&self) -> DbResult<Factory<'_>> {
        // SAFETY: the connection is live, and owns its factory.
        Borrowed::new(|out, error| unsafe { c::duckdb_v2_connection_get_factory(self.raw(), out, error) })
    }

    pub(super) fn instance(&self) -> &Arc<Instance> {
        &self.shared.instance
    }

    /// Runs work that commits several times. No other connection starts a statement until it ends, so none sees only
    /// some of those commits.
    pub fn as_one_commit<T>(&self, work: impl FnOnce() -> T) -> T {
        self.holding_commits(|| self.instance().commits.write(), work)
    }

    /// Runs work that fixes what a transaction sees, before or after any [`Self::as_one_commit`].
    pub fn between_commits<T>(&self, work: impl FnOnce() -> T) -> T {
        self.holding_commits(|| self.instance().commits.read(), work)
    }

    fn holding_commits<Guard, T>(&self, hold: impl FnOnce() -> Guard, work: impl FnOnce() -> T) -> T {
        let outer = self.holds_commits.replace(true);
        let _guard = (!outer).then(hold);
        let value = work();
        self.holds_commits.set(outer);
        value
    }

    /// Runs a statement that an interrupt can stop only before it starts, so that a failure leaves no doubt.
    pub(super) fn shielded<T>(&self, work: impl FnOnce() -> T) -> T {
        let shield = |is_up: bool| *self.shared.is_shielded.lock().unwrap_or_else(PoisonError::into_inner) = is_up;
        shield(true);
        let value = work();
        shield(false);
        value
    }

    pub fn keep_alive(&self) -> KeptAlive {
        KeptAlive(self.shared.clone())
    }

    pub fn interrupter(&self) -> Interrupter {
        Interrupter(Arc::downgrade(&self.shared))
    }

    /// Fails once for an interrupt that no statement has met yet.
    pub fn check_interrupt(&self) -> DbResult<()> {
        if self.shared.interrupted.swap(false, Ordering::SeqCst) { Err(DbError::interrupted()) } else { Ok(()) }
    }

    pub fn forget_interrupt(&self) {
        self.shared.interrupted.store(false, Ordering::SeqCst);
    }

    pub(super) fn parse(&self, sql: &str) -> DbResult<Statement<'_>> {
        let text = CString::new(sql).map_err(|error| DbError {
            position: Some(error.nul_position()),
            ..DbError::parse("Parser Error: the statement holds a NUL character")
        })?;
        type FirstRelease = unsafe extern "C" fn(
            c::duckdb_v2_connection_handle,
            *const c_char,
            *mut c::duckdb_v2_statement_iterator_handle,
            ErrorSlot,
        ) -> c::DUCKDB_V2_ERROR;
        // SAFETY: the connection is live, and the text outlives the iterator. This is the one function whose signature
        // differs between the releases: 2.0.1 added its third parameter.
        let statements = Owned::new(c::duckdb_v2_statement_iterator_destroy, |out, error| unsafe {
            if self.shared.instance.is_first_release {
                let parse = std::mem::transmute::<*const (), FirstRelease>(c::duckdb_v2_parse_sql as *const ());
                return parse(self.raw(), text.as_ptr(), out, error);
            }
            c::duckdb_v2_parse_sql(self.raw(), text.as_ptr(), false, out, error)
        })?;
        let next = || {
            // SAFETY: the iterator is live.
            Owned::new(c::duckdb_v2_sql_statement_destroy, |out, error| unsafe {
                c::duckdb_v2_statement_iterator_next(statements.raw, out, error)
            })
        };
        let first = next()?;
        if first.raw.is_null() || !next()?.raw.is_null() {
            return Err(DbError::parse("Parser Error: expected exactly one statement"));
        }
        Ok(first)
    }

    /// The names of a statement's parameters: `1`, `2` and so on for those that go by position.
    pub(super) fn parameter_names(statement: &Statement) -> DbResult<Vec<String>> {
        // SAFETY: the statement is live, and owns the names that it hands out.
        unsafe {
            let name = |index: u64| {
                let name = output(c::duckdb_v2_str::default(), |out, error| {
                    c::duckdb_v2_sql_statement_get_parameter_name(statement.raw, index, out, error)
                });
                name.map(|name| copy_text(name))
            };
            let count =
                output(0, |out, error| c::duckdb_v2_sql_statement_get_parameter_count(statement.raw, out, error))?;
            (0..count).map(name).collect()
        }
    }

    /// A statement need not use all the parameters, so each piece of one that was taken apart can be given them all.
    pub(super) fn arguments(&self, statement: &Statement, parameters: &[Value]) -> DbResult<Arguments<'_>> {
        let names = if parameters.is_empty() { Vec::new() } else { Self::parameter_names(statement)? };
        let value = |name: &String| {
            let given = name.parse::<usize>().ok().and_then(|number| parameters.get(number.checked_sub(1)?));
            let missing =
                || DbError::new(ErrorClass::InvalidInput, format!("no value was given for the parameter ${name}"));
            self.factory()?.value(given.ok_or_else(missing)?)
        };
        Ok(Arguments { values: names.iter().map(value).collect::<DbResult<_>>()?, names })
    }

    /// Starts a statement. It has no lasting effect until its results are read to the end.
    pub(super) fn start<'a>(&'a self, statement: &Statement, parameters: &[Value]) -> DbResult<Results<'a>> {
        self.check_interrupt()?;
        let arguments = self.arguments(statement, parameters)?;
        // SAFETY: the connection and the statement are live, and DuckDB copies the arguments.
        let bind = |out, error| unsafe {
            arguments.pass(|names, values, count| {
                c::duckdb_v2_statement_execute(self.raw(), statement.raw, names, values, count, out, error)
            })
        };
        let result = self.between_commits(|| Owned::new(c::duckdb_v2_result_destroy, bind))?;
        Results::new(result, self.factory()?)
    }

    fn without_optimizer<T>(&self, work: impl FnOnce() -> DbResult<T>) -> DbResult<T> {
        let before = self.own_optimizer_setting.take().map_or_else(|| self.setting(OPTIMIZER), Ok)?;
        self.own_optimizer_setting.replace(Some(before.clone()));
        let session = c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_SESSION;
        self.set_in(session, OPTIMIZER, "false")?;
        let value = work();
        self.set_in(session, OPTIMIZER, &before).and(value)
    }

    /// Plans a statement without the optimizer. The plan must be dropped before the collections that it reads.
    pub(super) fn plan_as_written(&self, statement: &Statement) -> DbResult<Prepared<'static>> {
        self.without_optimizer(|| {
            // SAFETY: the connection and the statement are live. DuckDB copies the one, and keeps the other alive.
            Owned::new(c::duckdb_v2_prepared_statement_destroy, |out, error| unsafe {
                c::duckdb_v2_prepared_statement_create(self.raw(), statement.raw, false, out, error)
            })
        })
    }

    /// [`Self::start`] without the optimizer.
    pub(super) fn start_as_written(&self, statement: &Statement, parameters: &[Value]) -> DbResult<Results<'_>> {
        self.without_optimizer(|| self.start(statement, parameters))
    }

    /// [`Self::start`] with the plan of `statement`.
    pub(super) fn start_planned(
        &self,
        statement: &Statement,
        plan: &Prepared,
        parameters: &[Value],
    ) -> DbResult<Results<'_>> {
        self.check_interrupt()?;
        let arguments = self.arguments(statement, parameters)?;
        // DuckDB would else run every optimizer over the EXECUTE that it wraps the plan in.
        let result = self.between_commits(|| {
            self.without_optimizer(|| {
                // SAFETY: the plan is live, and DuckDB copies the arguments.
                Owned::new(c::duckdb_v2_result_destroy, |out, error| unsafe {
                    arguments.pass(|names, values, count| {
                        c::duckdb_v2_prepared_statement_execute(plan.raw, names, values, count, out, error)
                    })
                })
            })
        })?;
        Results::new(result, self.factory()?)
    }

    /// It grows with each statement of any connection that creates, alters or drops something.
    pub fn catalog_changes(&self) -> u64 {
        self.shared.instance.catalog_changes.load(Ordering::Relaxed)
    }

    /// Due before any statement that is not a kept one.
    pub(super) fn make_way_for(&self, statement: &Statement, sql: &str) -> DbResult<()> {
        use c::DUCKDB_V2_STATEMENT_TYPE::*;
        // SAFETY: the statement is live.
        let kind = output(DUCKDB_V2_STATEMENT_TYPE_INVALID, |out, error| unsafe {
            c::duckdb_v2_sql_statement_get_type(statement.raw, out, error)
        })?;
        let is_temporary =
            |word: &str| word.get(..5).unwrap_or(word).trim_end_matches('.').eq_ignore_ascii_case("temp");
        match kind {
            DUCKDB_V2_STATEMENT_TYPE_CREATE | DUCKDB_V2_STATEMENT_TYPE_DROP | DUCKDB_V2_STATEMENT_TYPE_ALTER
                if !sql.split_whitespace().take(5).any(is_temporary) =>
            {
                self.has_changed_catalog.set(true);
                self.shared.instance.catalog_changes.fetch_add(1, Ordering::Relaxed);
            }
            // A value of the session's own would hide the one that the user is about to set.
            DUCKDB_V2_STATEMENT_TYPE_SET | DUCKDB_V2_STATEMENT_TYPE_PRAGMA
                if self.own_optimizer_setting.take().is_some() =>
            {
                self.start(&self.parse(&format!("RESET SESSION {OPTIMIZER}"))?, &[])?.count()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A catalog gets another version when the transaction that changed it ends.
    pub(super) fn note_end_of_transaction(&self) {
        self.shared.instance.catalog_changes.fetch_add(self.has_changed_catalog.take().into(), Ordering::Relaxed);
    }

    pub(super) fn bind(&self, statement: &Statement) -> DbResult<Vec<Field>> {
        self.schema_of(statement)?.fields()
    }

    pub(super) fn schema_of(&self, statement: &Statement) -> DbResult<Schema<'_>> {
        // SAFETY: the connection and the statement are live, and the schema of the parameters is optional.
        Owned::new(c::duckdb_v2_schema_destroy, |out, error| unsafe {
            c::duckdb_v2_statement_bind(self.raw(), statement.raw, out, null_mut(), error)
        })
    }

    /// The columns of a statement, and its parameters with the types that DuckDB infers.
    pub(super) fn bind_with_parameters(&self, statement: &Statement) -> DbResult<[Vec<Field>; 2]> {
        let mut inputs = null_mut();
        // SAFETY: both handles are live, and DuckDB hands over both schemas or neither.
        let columns: Schema = Owned::new(c::duckdb_v2_schema_destroy, |out, error| unsafe {
            c::duckdb_v2_statement_bind(self.raw(), statement.raw, out, &mut inputs, error)
        })?;
        let parameters: Schema = Owned::new(c::duckdb_v2_schema_destroy, |out, _| {
            // SAFETY: `out` is the place for a handle.
            unsafe { out.write(inputs) };
            c::DUCKDB_V2_ERROR::DUCKDB_V2_ERROR_NONE
        })?;
        Ok([columns.fields()?, parameters.fields()?])
    }

    pub fn check_syntax(&self, sql: &str) -> DbResult<()> {
        self.parse(sql).map(drop)
    }

    /// How many parameters a statement has.
    pub fn count_parameters(&self, sql: &str) -> DbResult<usize> {
        Ok(Self::parameter_names(&self.parse(sql)?)?.len())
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
        if self.setting_value("asof_loop_join_threshold")? != Value::Integer(0) {
            self.set("asof_loop_join_threshold", "0")?;
        }
        Ok(())
    }

    fn config(&self) -> DbResult<Borrowed<'_, c::_duckdb_v2_config>> {
        // SAFETY: the connection is live, and owns its configuration.
        Borrowed::new(|out, error| unsafe { c::duckdb_v2_connection_get_config(self.raw(), out, error) })
    }

    /// Its value, and whether that is the session's own.
    fn scoped_option(&self, name: &str) -> DbResult<(ValueHandle<'_>, bool)> {
        let (config, mut scope) = (self.config()?, c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_DEFAULT);
        // SAFETY: the configuration is live, and the name outlives the call.
        let value = Owned::new(c::duckdb_v2_value_destroy, |out, error| unsafe {
            c::duckdb_v2_config_get_option_value(config.raw, &name.into(), out, &mut scope, error)
        })?;
        Ok((value, scope == c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_SESSION))
    }

    fn option(&self, name: &str) -> DbResult<ValueHandle<'_>> {
        self.scoped_option(name).map(|(value, _)| value)
    }

    pub fn has_own_setting(&self, name: &str) -> DbResult<bool> {
        self.scoped_option(name).map(|(_, is_own)| is_own)
    }

    /// A value of the session's own would hide those that are set for the instance later.
    pub fn give_up_own_setting(&self, name: &str) {
        self.to_reset.borrow_mut().push(name.to_owned());
        self.reset_settings();
    }

    /// In a failed transaction they have to wait for its end.
    pub(super) fn reset_settings(&self) {
        let was_interrupted = self.check_interrupt().is_err();
        let reset = |name: &String| self.start(&self.parse(&format!("RESET SESSION {name}"))?, &[])?.count();
        let left = self.to_reset.take().into_iter().filter(|name| reset(name).is_err()).collect();
        self.to_reset.replace(left);
        self.shared.interrupted.fetch_or(was_interrupted, Ordering::SeqCst);
    }

    /// Reads a setting without a query, so also in a failed transaction.
    pub fn setting_value(&self, name: &str) -> DbResult<Value> {
        self.option(name)?.read()
    }

    /// A setting in the form that [`Self::set`] takes.
    pub fn setting(&self, name: &str) -> DbResult<String> {
        value_text(&self.option(name)?)
    }

    pub fn set(&self, name: &str, value: &str) -> DbResult<()> {
        self.set_in(c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_DEFAULT, name, value)
    }

    pub fn set_for_session(&self, name: &str, value: &str) -> DbResult<()> {
        self.set_in(c::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_SESSION, name, value)
    }

    fn set_in(&self, scope: c::DUCKDB_V2_SETTING_SCOPE, name: &str, value: &str) -> DbResult<()> {
        let config = self.config()?;
        // SAFETY: the configuration is live, and both texts outlive the call.
        call(|error| unsafe {
            c::duckdb_v2_config_set_option_text(config.raw, &name.into(), &value.into(), scope, error)
        })
    }

    /// Makes a setting known to `SET`, `RESET` and `current_setting` on every connection of the instance.
    pub fn register_setting(&self, name: &str, type_name: &str, default: &str, description: &str) -> DbResult<()> {
        let factory = self.factory()?;
        let (ty, default) = (factory.type_named(type_name)?, factory.value(&default.into())?);
        // SAFETY: every handle is live, every text outlives its call, and DuckDB copies the option.
        unsafe {
            let option = Owned::new(c::duckdb_v2_custom_option_destroy, |out, error| {
                c::duckdb_v2_custom_option_create(factory.raw, out, error)
            })?;
            call(|error| c::duckdb_v2_custom_option_set_name(option.raw, &name.into(), error))?;
            call(|error| c::duckdb_v2_custom_option_set_type(option.raw, ty.raw, error))?;
            call(|error| c::duckdb_v2_custom_option_set_default_value(option.raw, default.raw, error))?;
            call(|error| c::duckdb_v2_custom_option_set_description(option.raw, &description.into(), error))?;
            call(|error| c::duckdb_v2_connection_register_custom_option(self.raw(), option.raw, error))
        }
    }
}
