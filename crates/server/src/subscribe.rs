//! `SUBSCRIBE`: a view's rows, and then the changes in its feed.
//!
//! A change of the feed becomes up to two rows, the old and the new. Each has a position of its own, so that a client
//! can resume between the two: those of the change `n` are `2n - 1` and `2n`, counted from the feed's origin.

use std::sync::Arc;
use std::time::Duration;

use compiler::sql::{identifier, list};
use compiler::syntax::Name;
use db::{Cursor, Field, Queryable, params};
use engine::catalog::View;
use engine::catalog::feed::{changes_between, texts, with_text_for, without_texts};
use engine::error::Result;
use engine::session::Session;
use engine::transaction::ReadTransaction;
use engine::view::start_feed;

use crate::failure::{Failure, Served, WRONG_STATE};
use crate::wire::Wire;

/// They are read whole before they are sent, so that a slow client holds no transaction.
const CHANGES_AT_ONCE: u64 = 10_000;
/// How often a subscriber that waits looks at whether its client is still there.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub struct Subscriber {
    /// Its own, since the client's may be in a transaction that never sees a new change.
    session: Session,
    view: Arc<View>,
    fields: Vec<Field>,
    origin: u64,
    /// That of the last row that was read, counted from the origin.
    position: u64,
    version: Option<u64>,
    is_in_snapshot: bool,
}

/// A query with the columns of a subscription, whose rows are the view's.
pub fn rows_query(view: &View, position: u64) -> String {
    format!(
        "SELECT {position}::BIGINT AS openivm_position, 1::BIGINT AS openivm_multiplicity, * FROM {}",
        view.sql_name()
    )
}

fn fields_of(tx: &mut ReadTransaction, view: &View) -> Result<Vec<Field>> {
    Ok(tx.connection().describe(&format!("FROM {}", view.sql_name()))?)
}

/// DuckDB can read these from JSON only by way of text.
const READ_AS_TEXT: [&str; 3] = ["blob", "bignum", "bit"];

impl Subscriber {
    /// Also gives the rows that come before the changes. With `may_write`, a view that has no feed gets one.
    pub fn start(
        mut session: Session,
        view: Arc<View>,
        after: Option<u64>,
        may_write: bool,
        wire: &mut Wire,
    ) -> Served<(Cursor, Self)> {
        let name = view.name.clone();
        if view.definition.delivery.feed_rows.is_none() {
            if !may_write || after.is_some() {
                let hint =
                    "create it WITH (change_feed = true), or subscribe to it once as the user openivm, without AFTER";
                return Err(Failure::new(WRONG_STATE, format!("{name} has no change feed")).with_hint(hint));
            }
            start_feed(&mut session.caller(), &view)?;
            wire.send_notice(&format!("{name} keeps a change feed from now on"), false)?;
        }
        // The rows and the position must be of one moment.
        session.execute("BEGIN")?;
        let (view, fields, origin, end) = session.caller().reading(|tx| {
            let view = tx.find_view(&Name(view.place().to_vec()))?;
            let (fields, origin) = (fields_of(tx, &view)?, tx.store()?.stored_feed_origin(&view)?);
            tx.store()?.last_change(&view).map(|last| (view, fields, origin, origin + 2 * last)).map_err(Into::into)
        })?;
        let position = after.unwrap_or(end);
        if position < origin {
            let message = format!("position {position} is from before {name} was created again or got other columns");
            return Err(Failure::new(WRONG_STATE, message).with_hint("subscribe again, without AFTER"));
        }
        if position > end {
            return Err(Failure::new(WRONG_STATE, format!("{name} has no position {position}: its last is {end}")));
        }
        let (mut caller, mut query) = (session.caller(), rows_query(&view, position));
        if after.is_some() {
            query += " LIMIT 0";
        } else {
            let count = format!("SELECT count(*) FROM {}", view.sql_name());
            let rows: u64 = caller.reading(|tx| Ok(tx.connection().one(&count, &[])?))?;
            wire.send_notice(
                &format!("the rows of {name} at position {position} come first, {rows} in all, and then its changes"),
                false,
            )?;
        }
        let first = caller.reading(|tx| Ok(Cursor::new(tx.link(), tx.connection().start(&query)?)))?;
        Ok((
            first,
            Self { session, view, fields, origin, position: position - origin, version: None, is_in_snapshot: true },
        ))
    }

    /// `None` only if there are none yet, and it must not wait.
    pub fn next_changes(&mut self, wire: &mut Wire, waits: bool) -> Served<Option<Cursor>> {
        if std::mem::take(&mut self.is_in_snapshot) {
            self.session.execute("ROLLBACK")?;
        }
        loop {
            wire.flush()?;
            let patience = if waits && self.version.is_some() { BETWEEN_LOOKS } else { Duration::ZERO };
            let version = self.session.database().0.next_version(self.version.unwrap_or(0), patience);
            if self.version.replace(version) != Some(version)
                && let Some(changes) = self.read()?
            {
                self.version = None;
                return Ok(Some(changes));
            }
            if !waits {
                return Ok(None);
            }
            wire.check_still_there()?;
        }
    }

    fn read(&mut self) -> Served<Option<Cursor>> {
        let (known, had) = (self.view.clone(), self.position / 2);
        let over = |why: &str| {
            Failure::new(WRONG_STATE, format!("the subscription to {} has ended, because {why}", known.name))
                .with_hint("subscribe again, without AFTER")
        };
        let found = self.session.caller().reading(|tx| {
            let Some(view) = tx.catalog()?.current(&known) else { return Ok(None) };
            let fields = if view.stamp == known.stamp { None } else { Some(fields_of(tx, &view)?) };
            Ok(Some((tx.catalog()?.feed_origin(&view)?, tx.catalog()?.feed_position(&view)?, view, fields)))
        })?;
        let (origin, end, view, fields) = found.ok_or_else(|| over("the view was dropped"))?;
        let has_other_columns = fields.is_some_and(|fields| fields != self.fields);
        if view.definition.delivery.feed_rows.is_none() || has_other_columns || origin != self.origin {
            return Err(over("the view was replaced"));
        }
        self.view = view;
        if end <= had {
            return Ok(None);
        }
        let (last, query) = (end.min(had + CHANGES_AT_ONCE), self.changes_query());
        let range = params![&self.view.key, had, last, self.position];
        let changes = self
            .session
            .caller()
            .reading(|tx| Ok(Cursor::new(tx.link(), tx.connection().with(range).start(&query)?.finish()?)))?;
        // The feed forgets its oldest changes first, so none was missing if the first is still there.
        let first = format!("SELECT count(*) FROM {}", changes_between(&self.view));
        if self
            .session
            .caller()
            .looking(|tx| tx.connection().one::<u64>(&first, &params![&self.view.key, had, had + 1]))?
            == 0
        {
            return Err(over(&format!(
                "the client fell behind: the feed no longer holds the changes after position {}",
                self.origin + self.position
            )));
        }
        // The view may have been created again since the catalog was read.
        if self.session.caller().reading(|tx| Ok(tx.store()?.stored_feed_origin(&self.view)?))? != self.origin {
            return Err(over("the view was replaced"));
        }
        self.position = 2 * last;
        Ok(Some(changes))
    }

    fn changes_query(&self) -> String {
        let rows_of = |json: &str, as_text: &[&str]| {
            let image = list(&self.fields, |own| {
                format!("{} {}", identifier(&own.name), with_text_for(as_text, &own.type_name))
            });
            let columns =
                list(&self.fields, |own| format!("CAST(image.{} AS {})", identifier(&own.name), own.type_name));
            format!(
                "SELECT ({} + place)::BIGINT, weight::BIGINT, {columns}
                 FROM (SELECT place, weight, CAST(kept::JSON AS STRUCT({image})) AS image
                       FROM (SELECT *, {json} AS kept FROM openivm_changed) WHERE kept IS NOT NULL)",
                self.origin
            )
        };
        let mut rows = rows_of(&without_texts("json"), &READ_AS_TEXT);
        if self.fields.iter().any(|own| with_text_for(&["json"], &own.type_name) != own.type_name) {
            rows = format!("{rows} UNION ALL {}", rows_of(&texts("json"), &[&READ_AS_TEXT[..], &["json"]].concat()));
        }
        format!(
            "WITH openivm_changed AS (
                 FROM (SELECT unnest([2 * position - 1, 2 * position]) AS place, unnest([-1, 1]) AS weight, unnest([before, after]) AS json FROM {})
                 WHERE place > $4)
             {rows} ORDER BY 1",
            changes_between(&self.view)
        )
    }
}

pub fn find_view(session: &mut Session, name: &Name) -> Served<Arc<View>> {
    Ok(session.caller().reading(|tx| tx.find_view(name))?)
}
