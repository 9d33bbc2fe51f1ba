//! Holds a prepared statement to the columns that its client knows. A client that was told them once reads all later
//! rows by them, so a run with other columns must fail.

use engine::transaction::locked;

use crate::backend::Backend;
use crate::command::Command;
use crate::failure::{Failure, Served};
use crate::portal::{Description, Portal, Reply};
use crate::signature::{Signature, UNNAMED};
use crate::traits::traits;
use crate::types::Column;
use crate::wire::Wire;

/// The scale of a decimal is left aside where a parameter's value may decide it. Each value carries its own.
fn are_alike(known: &[Column], actual: &[Column], has_parameters: bool) -> bool {
    let is_alike = |(known, actual): (&Column, &Column)| {
        (known.name == actual.name || known.name == UNNAMED)
            && known.ty == actual.ty
            && (known.modifier == actual.modifier || has_parameters)
    };
    known.len() == actual.len() && known.iter().zip(actual).all(is_alike)
}

impl Portal {
    /// What the client was told before the portal ran.
    pub fn promise(&self) -> Option<&Signature> {
        let own = if let Description::BeforeRun(signature) = &self.description { Some(signature) } else { None };
        self.statement.told.get().or(own)
    }
}

impl Backend<'_> {
    /// Gives a portal its reply. A write that fails here is in a transaction, as is any that gives rows.
    pub fn run_portal(&mut self, wire: &mut Wire, portal: &mut Portal, is_alone: bool) -> Served<()> {
        let statement = portal.statement.clone();
        let mut reply = self.run(wire, &statement.command, &portal.parameters, is_alone)?;
        let Some(actual) = self.rows_in(&mut reply)?.map(|rows| rows.columns.clone()) else {
            portal.reply = Some(reply);
            return Ok(());
        };
        let (last, has_parameters) = (locked(&statement.last_columns).clone(), !portal.parameters.is_empty());
        let fits = |known: &Vec<Column>| are_alike(known, &actual, has_parameters);
        let is_known = match portal.promise() {
            Some(Signature { columns: None, .. }) => true,
            Some(Signature { columns: Some(promised), .. }) if fits(promised) => true,
            Some(_) if statement.told.get().is_some() && last.as_ref().is_some_and(fits) => true,
            // A parameter's value can give a column another type than its declared type did. Binding again tells that
            // from a change of the schema.
            Some(Signature { columns, parameters }) if has_parameters => {
                let is_whole = Self::set_aside(&mut reply, &statement.command)?;
                let is_unchanged = self.describe_columns(&statement, parameters)? == *columns;
                if is_unchanged && !is_whole {
                    reply = self.run(wire, &statement.command, &portal.parameters, is_alone)?;
                }
                is_unchanged
            }
            Some(_) => false,
            // The JDBC driver asks for the columns of a statement's first portal only.
            None => matches!(portal.description, Description::AfterRun) || last.as_ref().is_none_or(fits),
        };
        if !is_known {
            return Err(Failure::changed_columns());
        }
        (*locked(&statement.last_columns), portal.reply) = (Some(actual), Some(reply));
        Ok(())
    }

    /// Frees the session. Says whether all rows were kept, as they are for a write, which must not run again.
    fn set_aside(reply: &mut Reply, command: &Command) -> Served<bool> {
        let Reply::Rows(rows, _) = reply else { return Ok(true) };
        match command {
            Command::Sql(sql) if traits(sql)?.writes => rows.park_at_most(usize::MAX),
            _ => rows.park(),
        }
        Ok(rows.is_whole())
    }
}
