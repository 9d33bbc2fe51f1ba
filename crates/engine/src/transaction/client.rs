//! What a session keeps for its user between statements, and what it tells them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use compiler::delta::Compiled;
use compiler::syntax::{CreateIndex, Write};
use db::Link;
use serde::{Deserialize, Serialize};

use super::names::SearchPath;
use crate::catalog::{Id, Registries, Time};
use crate::connector::{Backlogs, Lease, Remote};
use crate::error::{Error, Notice, Result};
use crate::settings::{self, CreateMode, InputDialect};
use crate::transaction::{Caller, Uncommitted};

#[derive(Default)]
pub struct Client {
    pub notices: Vec<Notice>,
    pub activity: Activity,
    /// Whether anyone will see a refresh's diff, or a notice about a stale view.
    pub has_audience: bool,
    /// The program and arguments that get the jobs which are not SQL.
    pub job_runner: Vec<String>,
    /// The prepared statements that write, by name.
    pub prepared: HashMap<String, PreparedWrite>,
    /// The text of each `PREPARE`, for the remote sources that it names.
    pub prepared_texts: HashMap<String, String>,
    /// The same in two sessions only if they have run the same `SET` statements.
    pub settings_hash: u64,
    /// Whether the refresh under way holds up small writes, so that it puts off what takes long.
    pub keeps_writers_waiting: bool,
    /// The views that have a sorted copy to start or to finish.
    pub to_sort: Vec<Id>,
    pub search_path: Option<SearchPath>,
    pub has_temporary_objects: bool,
    pub may_have_temporary_macros: bool,
    pub told_of_switches: bool,
    /// The views whose hooks it is running, and the triggers whose jobs. Neither can set itself off.
    pub running: Vec<Id>,
    /// The views that the user's transaction broke, and must mend before it commits.
    pub must_check_at_commit: Vec<Id>,
    /// The views that changed in a transaction, whose sinks deliver when it commits.
    pub to_deliver: Vec<Id>,
    /// The triggers that were fired in a transaction, whose jobs go to the job runner when it commits.
    pub to_fire: Vec<String>,
    /// The views whose inputs it changed. Those behind them that are refreshed on commit are still to follow.
    pub outdated: BTreeSet<Id>,
    /// The views that the refresh under way is going to reach, which take the changes of their sources from memory.
    pub coming: Vec<Id>,
    /// Whether the schema statement under way is made as another client would, whatever becomes of the views.
    pub is_unprotected: bool,
    pub applying: Applying,
    pub uncommitted: Uncommitted,
    /// Why each database that the work under way needs could not be attached.
    pub unattached: HashMap<String, Error>,
    /// Set if it works for a program that reached the server by its local socket.
    pub visitor: Option<Visitor>,
    /// Leases that must still be held when a transaction commits.
    pub leases: Vec<Box<dyn Lease>>,
    /// What the clock says to all the views of the refresh under way.
    pub instant: Option<Time>,
    /// During a refresh of several views, what came of taking in each remote source.
    pub taken_in: Option<Vec<(Remote, Result<()>)>>,
    /// Filled while a report is made that asks other systems.
    pub backlogs: Backlogs,
    /// Whether views and remote sources are catching up for a query. Anyone may have written the file, so that must run none of
    /// its hooks and jobs, and write to none of the places that it names. They stay owed.
    pub is_for_query: bool,
    /// Whether it is running what is due, as opposed to what someone asked for.
    pub is_scheduling: bool,
    pub remote: Registries,
    pub programs: Compiled,
}

pub struct Visitor {
    /// Where the copies of its files are, and those that it writes.
    pub folder: std::path::PathBuf,
    /// Whether it runs as the same user as the server, and so needs keeping from nothing that the server can do.
    pub is_operator: bool,
}

#[derive(Clone)]
pub struct PreparedWrite {
    /// Without places in its text.
    pub write: Write,
    /// What follows `AS`, with the search path and the hash of the settings under which that was prepared.
    pub text: Option<(String, (String, u64))>,
}

/// The state of a script that runs in apply mode, or is rehearsed.
#[derive(Default)]
pub struct Applying {
    pub is_rehearsal: bool,
    /// Views that no longer fit a replaced one. Their own new definitions may be still to come.
    pub left_broken: Vec<Id>,
    /// Those that were reported as rebuilt with a view that they read.
    pub taken_along: Vec<Id>,
    /// Whether the script has a known end, until which work can be put off.
    pub is_script: bool,
    /// The views that are still to follow one that was replaced, each with the name of that.
    pub owed: Vec<(Id, String)>,
    /// All those that the script creates.
    pub indexes: Vec<CreateIndex>,
    /// The hooks that the script inserted: a view, a mode and a script.
    pub hooks: Vec<(Id, String, String)>,
    /// Set if those may not be all that it declares, so that no other is dropped.
    pub keeps_hooks: bool,
}

/// What a session is busy with, for another thread to show.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<String>>);

impl Activity {
    pub fn set(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }

    pub fn get(&self) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
/// What was done to an object, or in a rehearsal would be.
#[derive(Serialize, Deserialize)]
pub struct Action {
    pub subject: String,
    pub verb: String,
    pub detail: Option<String>,
}

impl Caller<'_> {
    pub fn note(&mut self, text: String) {
        self.client.notices.push(Notice::Note(text));
    }

    pub fn warn(&mut self, text: String) {
        self.client.notices.push(Notice::Warning(text));
    }

    /// Whether `CREATE` brings an object that exists up to date. In a hook or a job it never does.
    pub fn applies(&self) -> Result<bool> {
        Ok(self.client.running.is_empty() && settings::CREATE_MODE.get(self.link())? == CreateMode::Apply)
    }

    /// A hook is DuckDB's SQL, whichever session sets it off.
    pub fn reads_spark(&self) -> bool {
        self.client.reads_spark(self.link())
    }

    pub fn is_rehearsing(&self) -> bool {
        self.client.applying.is_rehearsal
    }

    pub fn action(&self, subject: String, verb: &str, detail: Option<String>) -> Action {
        let verb =
            if self.is_rehearsing() && verb != "unchanged" { format!("would be {verb}") } else { verb.to_owned() };
        Action { subject, verb, detail }
    }

    pub fn acted(&self, subject: String, verb: &str, detail: Option<String>) -> Vec<Action> {
        vec![self.action(subject, verb, detail)]
    }
}

impl Client {
    pub fn reads_spark(&self, connection: &Link) -> bool {
        self.running.is_empty()
            && settings::INPUT_DIALECT.get(connection).is_ok_and(|dialect| dialect == InputDialect::Spark)
    }
}
