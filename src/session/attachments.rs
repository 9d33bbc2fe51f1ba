//! The databases that a server's visitors attach. A program expects them to come and go with it, and DuckDB keeps them
//! for all sessions. So they stay until the last visitor that attached any has left.

use std::sync::Mutex;

use compiler::sql::identifier;
use engine::error::{Error, Result};
use engine::session::Session;
use engine::transaction::locked;

#[derive(Default)]
pub struct Attachments(Mutex<Attached>);

#[derive(Default)]
struct Attached {
    visitors: usize,
    names: Vec<String>,
}

/// Whether an `ATTACH` failed only because the same file has the same name already.
fn is_repeated(error: &Error) -> bool {
    let text = error.to_string();
    let name = text.rsplit_once("is already attached by database ").map(|(_, name)| name.trim());
    name.is_some_and(|name| text.contains(&format!("Cannot attach {name} ")))
}

impl Attachments {
    /// `is_first` says that this visitor has run no `ATTACH` before.
    pub fn attach(
        &self,
        is_first: bool,
        session: &mut Session,
        run: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<()> {
        locked(&self.0).visitors += usize::from(is_first);
        let names = |session: &mut Session| session.look_up("SELECT database_name FROM duckdb_databases()");
        let before = names(session)?;
        run(session).or_else(|error| if is_repeated(&error) { Ok(()) } else { Err(error) })?;
        let new = names(session)?.into_iter().filter(|name| !before.contains(name));
        locked(&self.0).names.extend(new.flatten());
        Ok(())
    }

    /// For a visitor that has run an `ATTACH`.
    pub fn leave(&self, session: &mut Session) {
        let mut attached = locked(&self.0);
        attached.visitors -= 1;
        if attached.visitors == 0 {
            // It may be in a transaction, or have made one of them its default.
            session.run("ROLLBACK").map(drop).ok();
            let Ok(mut fresh) = session.database().connect() else { return };
            fresh.client().visitor = session.client().visitor.take();
            for name in attached.names.drain(..) {
                fresh.run(&format!("DETACH DATABASE IF EXISTS {}", identifier(&name))).map(drop).ok();
            }
        }
    }
}
