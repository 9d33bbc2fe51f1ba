//! What can be done with a connection and a snapshot, and without the write lock.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use db::{Connection, DbResult, Results, Scope, file_lock};

use super::caches::{Caches, Findings, Snapshot};
use super::client::Client;
use super::lock::locked;
use super::names::search_path_of;
use super::with_stack;
use crate::bind::Schema;
use crate::catalog::{Catalog, Definition, Reading, Store, database_type};
use crate::database::Shared;
use crate::error::{Error, Result};
use crate::settings::with_settings;
use crate::source::Tracker;
use crate::transaction::Caller;

/// It stands for the user's transaction if one is open. Otherwise each of its statements sees the latest commit.
pub struct ReadTransaction<'t, 's>(pub(super) &'t mut Caller<'s>);

impl<'s> Deref for ReadTransaction<'_, 's> {
    type Target = Caller<'s>;

    fn deref(&self) -> &Caller<'s> {
        self.0
    }
}

impl DerefMut for ReadTransaction<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0
    }
}

/// Any type that can read, for a scope whose work must get the same type.
pub trait AnyTransaction<'s>: Sized {
    fn reader(&mut self) -> ReadTransaction<'_, 's>;

    /// Runs work that holds the write lock, and creates no macro or type, with fewer changes of the search path.
    fn without_new_macros<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (connection, has_none) = (self.reader().connection(), self.reader().schema().is_known_to_hide_nothing());
        connection.knowing_macros(has_none, || work(self))
    }

    /// Runs `work` under the settings that a view was created with. `reads_text` adds its search path.
    fn as_defined<T>(
        &mut self,
        definition: &Definition,
        reads_text: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (search_path, mut settings) = (search_path_of(definition).text(), definition.settings.clone());
        let is_elsewhere = reads_text && search_path != self.reader().search_path()?.text();
        // The paths of a plain view beneath cannot be rewritten, but they can be looked for elsewhere.
        let base = definition.inputs.base.as_ref().filter(|_| reads_text && !definition.inputs.definitions.is_empty());
        settings.extend(base.map(|base| ("file_search_path".to_owned(), base.to_string_lossy().into_owned())));
        with_settings(self.reader().connection(), &settings, || {
            if is_elsewhere { self.searching(&search_path, work) } else { work(self) }
        })
    }

    fn searching<T>(&mut self, search_path: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let previous = self.reader().replace_search_path(search_path.to_owned())?;
        let result = work(self);
        self.reader().replace_search_path(previous).and(result)
    }

    /// In a helper, lets the others take their turns while `work` runs. That must leave the snapshot alone.
    fn beside_others<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if !self.reader().give_up_turn() {
            return work(self);
        }
        let result = work(self);
        self.reader().take_turn().and(result)
    }
}

impl<'s> AnyTransaction<'s> for ReadTransaction<'_, 's> {
    fn reader(&mut self) -> ReadTransaction<'_, 's> {
        ReadTransaction(self.0)
    }
}

impl<'s> ReadTransaction<'_, 's> {
    pub fn connection(&self) -> &'s Connection {
        self.0.given.connection
    }

    /// The same, with the parameters and tables that came with the user's statement.
    pub fn given(&self) -> Scope<'s> {
        self.0.given.clone()
    }

    pub fn catalog(&mut self) -> DbResult<&Catalog> {
        let Caller { given, database, state, .. } = &mut *self.0;
        Ok(loaded(&mut state.snapshot.catalog, given.connection, database)?)
    }

    pub fn store(&mut self) -> DbResult<Store<'_, Reading>> {
        self.store_for()
    }

    pub fn tracker(&mut self) -> DbResult<Tracker<'_, Reading>> {
        self.tracker_for()
    }

    pub(super) fn store_for<Access>(&mut self) -> DbResult<Store<'_, Access>> {
        let Caller { given: Scope { connection, .. }, database, state, client } = &mut *self.0;
        Ok(Store::new(connection, loaded(&mut state.snapshot.catalog, connection, database)?, &mut client.remote))
    }

    pub(super) fn tracker_for<Access>(&mut self) -> DbResult<Tracker<'_, Access>> {
        let Caller { given: Scope { connection, .. }, database, state, client } = &mut *self.0;
        let (Snapshot { catalog, caches, held, .. }, Client { remote, notices, instant, backlogs, uncommitted, .. }) =
            (&mut state.snapshot, &mut **client);
        let store = Store::new(connection, loaded(catalog, connection, database)?, remote);
        let (known, file) = (&mut Arc::make_mut(&mut caches.findings).tables, database.file_in_use());
        Ok(Tracker {
            connection,
            opened: &database.name,
            file,
            store,
            known,
            held,
            notices,
            instant: *instant,
            backlogs,
            uncommitted,
        })
    }

    pub fn caches(&mut self) -> &mut Caches {
        &mut self.state.snapshot.caches
    }

    pub fn schema(&mut self) -> &mut Schema {
        &mut self.caches().schema
    }

    pub fn findings(&mut self) -> &mut Findings {
        Arc::make_mut(&mut self.caches().findings)
    }

    /// After the system tables may have changed behind the catalog's back.
    pub fn forget_catalog(&mut self) {
        self.forget_databases();
        self.caches().forget_rows();
    }

    /// After a database came or went, which leaves the tables of the opened one as they were.
    pub fn forget_databases(&mut self) {
        // While it is detached, others can write it.
        let name = &self.database.name;
        let opened = database_type(self.connection(), name).ok().flatten().map(|_| name);
        self.database.file().filter(|_| opened.is_none()).into_iter().for_each(file_lock::unlock);
        self.state.snapshot.catalog = None;
        self.state.snapshot.held.keep_only(opened);
        self.caches().forget_schema();
        self.findings().tables.keep_polled(|(home, _)| Some(home) == opened);
        self.findings().fresh.clear();
        self.findings().audited.clear();
        self.findings().lakes = None;
        // A refresh attaches and detaches what it needs, which must not have every view refreshed again.
        self.findings().current.retain(|(home, _)| Some(home) == opened);
    }

    /// Runs the user's own text to its end.
    pub fn run_as_typed(&self, sql: &str) -> Result<Results<'s>> {
        self.connection().as_user(|_| self.0.given.start(sql)?.finish()).map_err(Error::typed_at(0))
    }

    /// Runs statements that are not the user's present one, and so must not get its parameters.
    pub fn without_given<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let plain = Scope::plain(self.connection());
        let given = std::mem::replace(&mut self.0.given, plain);
        let value = work(self);
        self.0.given = given;
        value
    }

    /// Lets other sessions write while `work` waits for a job or an outside system. Inside a transaction they cannot.
    pub fn unlocked<T>(&mut self, work: impl FnOnce(&mut ReadTransaction<'_, 's>) -> Result<T>) -> Result<T> {
        if self.in_transaction() || self.state.ticket.is_none() {
            return work(self);
        }
        self.unlock();
        let holds = std::mem::take(&mut self.state.holds);
        let result = work(self);
        self.state.holds = holds;
        self.hand_back();
        let locked = self.lock();
        result.and_then(|value| locked.map(|()| value))
    }

    /// Sends what waits for the registries elsewhere. The views' rows stand either way, so a failure is a warning.
    pub fn deliver_outbox(&mut self) {
        if self.in_transaction() || self.database.is_read_only() {
            return;
        }
        for home in std::mem::take(&mut self.client.remote.undelivered) {
            let delivered = self.unlocked(|tx| {
                let _turn = locked(&tx.database.delivery);
                Ok(tx.store()?.deliver(&home)?)
            });
            let behind = |error: Error| vec![format!("the registry is behind, and will catch up later: {error}")];
            delivered.unwrap_or_else(behind).into_iter().for_each(|warning| self.warn(warning));
        }
    }

    /// Tells the connection of the temporary macros that would capture our calls. Due after any may have come or gone.
    pub fn hide_temporary_macros(&mut self) -> Result<()> {
        if self.client.may_have_temporary_macros {
            let connection = self.connection();
            connection.hide_temporary_macros(Vec::new())?;
            *self.schema() = Schema::default();
            connection.hide_temporary_macros(self.schema().temporary_macros(connection)?)?;
        }
        Ok(())
    }
}

fn loaded<'c>(
    catalog: &'c mut Option<Arc<Catalog>>,
    connection: &Connection,
    database: &Shared,
) -> DbResult<&'c mut Arc<Catalog>> {
    match catalog {
        Some(catalog) => Ok(catalog),
        None => Ok(catalog.insert(Arc::new(with_stack(|| Catalog::load(connection, database.connectors))?))),
    }
}
