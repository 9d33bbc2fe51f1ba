//! Stores triggers, their runs, and the templates of their jobs.

use db::{DbResult, Queryable, params};

use super::format::to_json;
use super::history::{KEPT, millis};
use super::layout::own_table;
use super::property::Property;
use super::store::Store;
use super::trigger::{Run, Trigger};

const OWN_ROWS: &str = "DELETE FROM # WHERE lower(trigger_name) = lower($1)";

impl<Access> Store<'_, Access> {
    /// Why a trigger's last run failed, if it did.
    pub fn last_run_error(&self, Trigger { home, name, .. }: &Trigger) -> DbResult<Option<String>> {
        let runs = own_table(home, "openivm_trigger_runs");
        let query =
            format!("SELECT error FROM {runs} WHERE trigger_name = $1 ORDER BY run_timestamp DESC, rowid DESC LIMIT 1");
        Ok(self.connection.first(&query, &params![name])?.flatten())
    }
}

impl Store<'_> {
    pub fn save_trigger(&mut self, trigger: Trigger) -> DbResult<()> {
        let Trigger {
            home, name, table, job, namespace, schedule, options, paused, owes_run, next_run, failures, ..
        } = &trigger;
        let (namespace, schedule, options) = (namespace.as_ref(), schedule.as_ref(), to_json(options));
        let row = params![
            name,
            &table.schema,
            &table.name,
            job,
            namespace,
            schedule,
            options,
            *paused,
            *owes_run,
            *next_run,
            *failures
        ];
        self.set_property(home, Property::HasJobs, Some("true"))?;
        self.write(home, "openivm_triggers", OWN_ROWS, &row)?;
        self.write(
            home,
            "openivm_triggers",
            "INSERT INTO # VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            &row,
        )?;
        let triggers = &mut self.edit().triggers;
        triggers.retain(|known| known.reader() != trigger.reader());
        triggers.push(trigger);
        triggers.sort_by(|a, b| (&a.home, &a.name).cmp(&(&b.home, &b.name)));
        Ok(())
    }

    pub fn remove_trigger(&mut self, trigger: &Trigger) -> DbResult<()> {
        for table in ["openivm_triggers", "openivm_trigger_runs"] {
            self.write(&trigger.home, table, OWN_ROWS, &params![&trigger.name])?;
        }
        self.edit().triggers.retain(|known| known.reader() != trigger.reader());
        Ok(())
    }

    /// `None` drops it.
    pub fn set_template(&mut self, home: &str, name: &str, job: Option<&str>) -> DbResult<()> {
        let (table, row, id) = ("openivm_job_templates", params![name, job], (home.to_owned(), name.to_lowercase()));
        self.set_property(home, Property::HasJobs, Some("true"))?;
        self.write(home, table, "DELETE FROM # WHERE lower(template_name) = lower($1)", &row)?;
        self.edit().templates.remove(&id);
        if let Some(job) = job {
            self.write(home, table, "INSERT INTO # VALUES ($1, $2)", &row)?;
            self.edit().templates.insert(id, job.to_owned());
        }
        Ok(())
    }

    pub fn record_run(&self, Trigger { home, name, .. }: &Trigger, run: &Run) -> DbResult<()> {
        let (table, row) =
            ("openivm_trigger_runs", params![name, run.started, run.cause, millis(run.duration), run.error]);
        self.write(home, table, "INSERT INTO # VALUES ($1, $2, $3, $4, $5)", &row)?;
        let trim = "DELETE FROM # WHERE trigger_name = $1 AND run_timestamp <
            (SELECT run_timestamp FROM # WHERE trigger_name = $1 ORDER BY 1 DESC LIMIT 1 OFFSET $2)";
        self.write(home, table, trim, &params![name, KEPT - 1])
    }
}
