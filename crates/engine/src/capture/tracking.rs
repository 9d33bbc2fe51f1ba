//! Starts and ends the tracking of tables, and switches between captures.

use compiler::syntax::Name;

use crate::bind::ObjectName;
use crate::catalog::{CaptureKind, Id, Property, TrackedTable, Trigger};
use crate::error::{Error, Result};
use crate::transaction::{WriteTransaction, Writer};
use crate::view::{audit_source, audit_table};

/// Has a trigger follow a table from its present rows on.
pub fn subscribe(tx: &mut WriteTransaction, reader: &Id, name: &ObjectName, columns: &[String]) -> Result<()> {
    audit_table(tx, &reader.0, name)?;
    let mut tracker = tx.tracker()?;
    tracker.subscribe(reader, name, columns)?;
    // Its job must not run for a change that may not have happened.
    let without_copy = tracker.store.table(&reader.0, name).filter(|table| tracker.store.has_no_copy(table)).cloned();
    Ok(without_copy.map_or(Ok(()), |table| tracker.retake_copy(&table))?)
}

pub fn unsubscribe(tx: &mut WriteTransaction, reader: &Id) -> Result<()> {
    let sources = tx.catalog()?.followed_by(reader);
    tx.store()?.remove_cursors(reader)?;
    sources.iter().try_for_each(|source| shrink(tx, source))
}

/// Stops capturing what no view reads any more.
pub fn shrink(tx: &mut WriteTransaction, source: &TrackedTable) -> Result<()> {
    let Some(source) = tx.catalog()?.table(&source.home, &source.name).cloned() else { return Ok(()) };
    if source.cursors.is_empty() || audit_source(tx, &source)? {
        tx.tracker()?.shrink(&source)?;
    }
    Ok(())
}

/// Runs `ALTER TABLE ... SET CAPTURE`.
pub fn set_capture(tx: &mut Writer, table: &Name, asked: &str) -> Result<()> {
    let Some((place, true)) = tx.resolve(table)? else {
        return Err(Error::catalog(format!("there is no table {table}")));
    };
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    if let Some(obstacle) = tx.tracker()?.obstacle_to_triggers(home, &name)?.filter(|_| asked == "triggers") {
        return Err(Error::new(format!("triggers cannot capture {name}, because {obstacle}")));
    }
    tx.atomically(|tx| {
        tx.store()?.set_property(home, Property::CaptureOf(&name), Some(asked).filter(|asked| *asked != "auto"))?;
        let (capture, _) = tx.tracker()?.choose(home, &name)?;
        switch_capture(tx, home, &name, capture)?;
        tx.note(match capture {
            CaptureKind::Snapshot => {
                format!("{name} is captured by snapshot: any client may write it in any way, and the next refresh then scans it")
            }
            _ => format!("{name} is captured by triggers, and never scanned: other clients cannot MERGE into, upsert, rename or alter it"),
        });
        Ok(())
    })
}

pub fn switch_capture(tx: &mut WriteTransaction, home: &str, name: &ObjectName, capture: CaptureKind) -> Result<()> {
    let Some(source) = tx.catalog()?.table(home, name).filter(|source| source.capture != capture).cloned() else {
        return Ok(());
    };
    if audit_source(tx, &source)? {
        let mut tracker = tx.tracker()?;
        let source = tracker.bring_up_to_date(&source)?;
        tracker.reshape(&source, TrackedTable { capture, ..source.clone() }, None)?;
    }
    Ok(())
}

pub fn remove_trigger(tx: &mut WriteTransaction, trigger: &Trigger) -> Result<()> {
    unsubscribe(tx, &trigger.reader())?;
    Ok(tx.store()?.remove_trigger(trigger)?)
}
