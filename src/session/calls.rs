//! What a session does beside running statements. Each call is declared once: it runs here on a local session, and inside
//! the server for a served one.

use std::path::PathBuf;

use compiler::syntax::{Statement, route};
use engine::apply::{finish_applying, start_rehearsal};
use engine::connector::move_registry;
use engine::error::Result;
use engine::inspect::{self, Explanation, Exported, Facts, FeedEnd, Lag, Status, Verified};
use engine::refresh::Refreshed;
use engine::session::{Runner, Session as Local};
use engine::takeout::{dump, eject};
use engine::transaction::{Action, Place};
use serde::{Deserialize, Serialize};
use server::local::Rights::{self, Operate, Read, Write};

use super::channel::{Frame, encoded};
use super::{Session, backup};
use crate::driver::models::{self, Docs, Materialized, ModelRequest};
use crate::shell::import::{self, Staged};

/// The bodies of the calls.
struct Here;

macro_rules! calls {
    ($($(#[$doc:meta])* fn $name:ident($own:ident $(, $argument:ident: $ty:ty)*) -> $value:ty, $needs:expr => $body:expr;)*) => {
        /// Two programs that differ in it cannot work together.
        pub const DECLARED: &str = stringify!($($name($($ty),*) $value)*);

        #[derive(Serialize, Deserialize)]
        #[allow(non_camel_case_types, reason = "each has the name of its method")]
        pub enum Call { $($name { $($argument: $ty),* }),* }

        impl Here {
            $(fn $name($own: &mut Local $(, $argument: $ty)*) -> Result<$value> { $body })*
        }

        impl Call {
            #[allow(unused_variables, reason = "few calls need rights that depend on an argument")]
            pub fn needs(&self) -> Rights {
                match self { $(Self::$name { $($argument),* } => $needs),* }
            }

            pub fn make(self, session: &mut Local) -> Result<Vec<u8>> {
                match self { $(Self::$name { $($argument),* } => encoded(&Here::$name(session $(, $argument)*)?)),* }
            }
        }

        impl Session {
            $($(#[$doc])* pub fn $name(&mut self $(, $argument: $ty)*) -> Result<$value> {
                match self {
                    Self::Local(own) => Here::$name(own $(, $argument)*),
                    Self::Served(own) => own.call(Call::$name { $($argument),* }),
                }
            })*
        }
    };
}

fn write_if(writes: bool) -> Rights {
    if writes { Write } else { Read }
}

/// `statements` are all those of the script.
fn start_script(own: &mut Local, statements: &[String]) {
    let index = |sql: &String| match route(sql) {
        Ok(Statement::Schema(change)) => change.created_index,
        _ => None,
    };
    own.client().applying.is_script = true;
    own.client().applying.indexes = statements.iter().filter_map(index).collect();
}

fn trigger_names(own: &mut Local) -> Result<Vec<String>> {
    own.caller().looking(|tx| Ok(tx.catalog()?.triggers.iter().map(|trigger| trigger.name.clone()).collect()))
}

fn has_foreign_keys(own: &mut Local) -> Result<bool> {
    own.caller().reading(|tx| {
        let connection = tx.connection();
        Ok(tx.schema().links(connection)?.has_foreign_keys)
    })
}

// Where a call takes `names` of views, none stands for all.
calls! {
    /// Says whether anyone sees diffs and notices.
    fn set_audience(own, has_audience: bool) -> (), Read => { own.client().has_audience = has_audience; Ok(()) };
    fn set_job_runner(own, command: Vec<String>) -> (), Operate => { own.client().job_runner = command; Ok(()) };
    /// Finds out whether an error left the transaction usable.
    fn check_transaction(own) -> (), Read => { own.after_error(); Ok(()) };
    fn database_name(own) -> String, Read => Ok(own.database_name());

    fn status(own, names: Vec<String>) -> Vec<Status>, Read => inspect::status(&mut own.caller(), &names);
    fn status_with_lags(own, names: Vec<String>) -> (Vec<Status>, Vec<Lag>), Read
        => inspect::status_with_lags(&mut own.caller(), &names);
    fn explain_views(own, names: Vec<String>, with_sql: bool) -> Vec<Explanation>, Read
        => inspect::explain_views(&mut own.caller(), &names, with_sql);
    fn explain_query(own, query: String, with_sql: bool) -> Explanation, Read => {
        own.caller().check_confinement(&query, &Statement::Read)?;
        inspect::explain_query(&mut own.caller(), &query, with_sql)
    };
    fn verify(own, names: Vec<String>, repair: bool) -> Vec<Verified>, write_if(*repair)
        => inspect::verify(&mut own.caller(), &names, repair);
    fn export(own, view: String, facts: Facts) -> Exported, Read => inspect::export(&mut own.caller(), &view, &facts);
    /// The place of each view with its statement, each after those that it reads.
    fn definitions(own) -> Vec<(Place, String)>, Read => inspect::definitions(&mut own.caller());
    fn trigger_names(own) -> Vec<String>, Read => trigger_names(own);
    fn has_foreign_keys(own) -> bool, Read => has_foreign_keys(own);

    fn refresh(own, view: String) -> Vec<Refreshed>, Write => own.refresh(&view);
    fn append(own, table: String, rows: Frame) -> u64, Write
        => rows.1.iter().try_fold(0, |count, batch| Ok(count + own.append(&table, batch)?));
    fn confirm_feed(own, view: String, consumer: String, end: FeedEnd) -> (), Write
        => inspect::confirm_feed(&mut own.caller(), &view, &consumer, end);
    fn move_registry(own, catalog: String, schema: String, is_lost: bool) -> Action, Operate
        => move_registry(&mut own.caller(), &catalog, &schema, is_lost);

    fn dump(own) -> Vec<String>, Read => dump(&mut own.caller());
    fn eject(own, names: Vec<String>, is_dry_run: bool) -> Vec<Action>, write_if(!is_dry_run)
        => eject(&mut own.caller(), &names, is_dry_run);
    /// Gives the name of the database. `is_beside` says whether the copy will be in its folder.
    fn copy_database(own, target: PathBuf, is_beside: bool) -> String, Read => backup::copy(own, &target, is_beside);

    fn start_rehearsal(own) -> (), Write => start_rehearsal(&mut own.caller());
    fn start_script(own, statements: Vec<String>) -> (), Write => { start_script(own, &statements); Ok(()) };
    /// `is_partial` says that the script stopped halfway, and so has not declared all its hooks.
    fn finish_applying(own, is_partial: bool) -> Vec<Action>, Read => {
        own.client().applying.keeps_hooks |= is_partial;
        finish_applying(&mut own.caller())
    };
    /// `words` follow `.import`, and `file` takes the place of the one that they name.
    fn stage_import(own, words: Vec<String>, file: String) -> Staged, Write => Ok(import::stage(own, &words, &file));
    fn end_import(own, tables: usize) -> (), Write => { import::drop_tables(own, tables); Ok(()) };

    /// The database, the schema and the name of each materialized view.
    fn view_places(own) -> Vec<Place>, Read => models::view_places(&mut own.caller());
    fn difference(own, sql: String) -> Option<String>, Read => models::difference_of(&mut own.caller(), &sql);
    /// Reads ahead what the first refresh would wait for.
    fn list_macros(own) -> (), Read => models::list_macros(&mut own.caller());
    fn kind_at(own, place: Place) -> (Option<String>, Vec<String>), Read => models::kind_at(&mut own.caller(), place);
    fn keep_plain_view(own, place: Place, query: String, docs: Option<Docs>) -> Option<Vec<String>>, Write
        => models::keep_plain_view(&mut own.caller(), place, &query, docs.as_ref());
    fn materialize(own, request: ModelRequest) -> Materialized, Write => models::materialize(&mut own.caller(), &request);
    fn views_to_prune(own, label: String, kept: Vec<Place>) -> Vec<(Place, Option<String>)>, Read
        => models::views_to_prune(&mut own.caller(), &label, &kept);
    /// Runs a query of the shell's own, such as a listing. It leaves a failed transaction as it is.
    fn look_up(own, query: String) -> Vec<Vec<String>>, write_if(server::may_write(query)) => {
        own.caller().check_confinement(&query, &route(&query)?)?;
        own.look_up(&query)
    };
}
