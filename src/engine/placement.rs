//! A registry that is kept elsewhere: choosing its place, delivering to it, and the leases of a shared one.

use super::{Action, Error, Notice, Result, Session};
use crate::catalog::{Claim, Host, Placement, View, detach_ledgers};
use crate::db::{Address, Row};
use crate::sql::literal;
use crate::syntax::may_hold_secret;

impl Session {
    /// `catalog` is empty, an attached database, the path of a DuckDB file, or the address of a PostgreSQL server.
    fn placement_named(&mut self, home: &str, catalog: &str, schema: &str) -> Result<Placement> {
        let attached = format!(
            "SELECT path, type FROM duckdb_databases() WHERE lower(database_name) = lower({})",
            literal(catalog)
        );
        let host = match (Address::parse(catalog), self.connection.query(&attached)?.pop()) {
            _ if catalog.is_empty() || catalog.eq_ignore_ascii_case(home) => Host::Home,
            (Some(address), _) => Host::Postgres(address?.without_password()),
            (_, Some(row)) if row.text(1) == "duckdb" && row.optional(0).is_some() => {
                Host::File(self.anchored_file(row.text(0), home)?)
            }
            // It is not quoted, since it may hold a password.
            (_, None) if catalog.contains("://") || (catalog.contains('=') && may_hold_secret(catalog)) => {
                return Err(Error::new("a registry can be kept only in a DuckDB file or in PostgreSQL")
                    .with_hint("give a path such as 'meta.db', or a URL such as 'postgresql://user@host/db'"));
            }
            (_, None) if catalog.contains(['.', '/']) => Host::File(self.anchored_file(catalog, home)?),
            _ => {
                return Err(Error::new(format!(
                    "{catalog} cannot hold a registry, since it is no attached DuckDB file"
                ))
                .with_hint(
                    "name one, or give a path such as 'meta.db', or a URL such as 'postgresql://user@host/db'",
                ));
            }
        };
        let own_file = self
            .connection
            .query_row(&format!("SELECT path FROM duckdb_databases() WHERE database_name = {}", literal(home)))?;
        let is_home = own_file
            .optional(0)
            .is_some_and(|path| self.anchored_file(path, home).is_ok_and(|own| host == Host::File(own)));
        let schema = if schema.is_empty() { "main" } else { schema }.to_owned();
        Ok(Placement { host: if is_home { Host::Home } else { host }, schema })
    }

    /// The settings say where a new registry goes. One that lists views moves only when told to.
    pub(super) fn place_ledger_of_first_view(&mut self, home: &str) -> Result<()> {
        let asked =
            self.placement_named(home, &self.setting("metadata_catalog")?, &self.setting("metadata_schema")?)?;
        let present = self.registry()?.placement(home)?;
        if asked == Placement::default() || asked == present || self.is_rehearsing() {
            return Ok(());
        }
        if self.registry()?.views.iter().any(|view| view.home == home) {
            return Err(Error::new(format!(
                "the settings ask for a registry in {asked}, but {home} has its own in {present}"
            ))
            .with_hint("openivm move-registry moves it"));
        }
        let rows = self.ledger_to_move(home, &asked, false)?;
        self.settle_ledger(home, &asked, rows)
    }

    /// With `is_lost`, the old place is not read.
    pub(crate) fn move_registry(&mut self, catalog: &str, schema: &str, is_lost: bool) -> Result<Action> {
        self.exclusively(|session| session.move_own_ledger(catalog, schema, is_lost))
    }

    fn move_own_ledger(&mut self, catalog: &str, schema: &str, is_lost: bool) -> Result<Action> {
        let home = self.database_name();
        let (from, to) = (self.registry()?.placement(&home)?, self.placement_named(&home, catalog, schema)?);
        if from == to && !is_lost {
            return Ok(self.action("registry".to_owned(), "unchanged", Some(format!("in {to}"))));
        }
        // The settings lend the password: first to the old place, and from then on to the new one.
        let rows = self.ledger_to_move(&home, &to, is_lost)?;
        let settings = self.own_settings();
        self.connection.set("openivm_metadata_catalog", catalog)?;
        self.connection.set("openivm_metadata_schema", &to.schema)?;
        self.settle_ledger(&home, &to, rows).or_else(|error| self.adopt_settings(&settings).and(Err(error)))?;
        if from.host != Host::Home && !is_lost {
            self.note(format!("the old tables in {from} are no longer used, and are yours to drop"));
        }
        Ok(self.action("registry".to_owned(), "moved", Some(format!("to {to}"))))
    }

    fn ledger_to_move(&mut self, home: &str, to: &Placement, is_lost: bool) -> Result<Option<Vec<Vec<Row>>>> {
        if self.in_transaction()
            && [to, &self.registry()?.placement(home)?].iter().any(|place| place.host != Host::Home)
        {
            return Err(Error::new("a registry cannot move to or from another database inside a transaction"));
        }
        self.atomically(|session| session.catalog(|registry, connection| registry.identify(connection, home)))?;
        let read = |session: &mut Self| {
            session.catalog(|registry, db| registry.deliver(db, home).and_then(|()| registry.ledger_rows(db, home)))
        };
        let hint = "if it is gone for good, openivm move-registry --lost does without it";
        (!is_lost).then(|| read(self)).transpose().map_err(|error| error.with_hint(hint))
    }

    /// The copy commits before the switch does, so a crash between the two leaves the old place in use.
    fn settle_ledger(&mut self, home: &str, to: &Placement, rows: Option<Vec<Vec<Row>>>) -> Result<()> {
        let (rows, is_lake) = (rows.as_deref(), self.database_type(home)?.is_some_and(|kind| kind == "ducklake"));
        let lists_views = match to.host {
            Host::Home => rows.is_some(),
            _ => self.catalog(|registry, connection| registry.copy_ledger(connection, home, to, rows))?,
        };
        self.atomically(|session| {
            session.catalog(|registry, connection| {
                registry.switch_ledger(connection, home, to, rows, is_lake)?;
                if lists_views { Ok(()) } else { registry.list_views_anew(connection, home) }
            })
        })?;
        self.memory.schema.forget_relations();
        Ok(())
    }

    pub(super) fn make_way_for_attach(&mut self) -> Result<()> {
        Ok(if self.in_transaction() { Ok(()) } else { detach_ledgers(&self.connection) }?)
    }

    /// The views' rows stand whatever becomes of this, so a failure is a warning.
    pub(super) fn deliver_outbox(&mut self) {
        let may_write = !self.in_transaction() && !self.database.read_only;
        let Some(registry) = self.memory.registry.as_mut().filter(|_| may_write) else { return };
        for home in std::mem::take(&mut registry.undelivered) {
            if let Err(error) = registry.deliver(&self.connection, &home) {
                self.notices.push(Notice::Warning(format!("the registry is behind, and will catch up later: {error}")));
            }
        }
    }

    /// Before schedules and hooks are consulted: other processes edit a registry that is elsewhere.
    pub(super) fn catch_up_with_ledgers(&mut self) -> Result<()> {
        self.registry()?.forget_outside_ledgers();
        if self.gate.is_some() {
            self.deliver_outbox();
        }
        Ok(())
    }

    /// Runs `work` as the only worker on `view`. The inner error names the one that has it instead.
    pub(super) fn under_lease<T>(
        &mut self,
        view: &View,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Result<T>> {
        if self.leases.iter().any(|lease| lease.view == view.id()) {
            return work(self).map(Ok);
        }
        let seconds = self.setting("metadata_lease_seconds")?.parse().unwrap_or(0).max(1);
        let lease = match self.catalog(|registry, connection| registry.claim(connection, view, seconds))? {
            Claim::NotNeeded => return work(self).map(Ok),
            Claim::HeldBy(holder) => {
                return Ok(Err(Error::locked(format!("{holder} holds the lease on {}", view.name))));
            }
            Claim::Granted(_) if self.in_transaction() => {
                return Err(Error::new("a view with a shared registry cannot be refreshed inside a transaction"));
            }
            Claim::Granted(lease) => lease,
        };
        self.leases.push(lease);
        if view.definition.is_in_lake {
            self.memory.forget_contents();
        }
        let result = self.catch_up_with_ledgers().and_then(|()| work(self));
        // The next holder must find the schedule as this one left it.
        self.deliver_outbox();
        self.leases.pop();
        result.map(Ok)
    }
}
