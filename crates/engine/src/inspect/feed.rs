//! Reads a view's change feed, and keeps track of how far each consumer has come.

use compiler::sql::identifier;
use compiler::syntax::Name;
use db::{Results, params};
use serde::{Deserialize, Serialize};

use crate::catalog::feed::{changes_between, shown};
use crate::catalog::{View, now};
use crate::error::{Error, Result};
use crate::sink::image;
use crate::transaction::{Caller, ReadTransaction};

/// Which changes a consumer wants.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Subscription {
    /// Without one, all that are kept.
    pub consumer: Option<String>,
    /// The view's rows as inserts, in place of what came before.
    pub snapshot: bool,
    /// What [`read_feed`] gave this reader the last time.
    pub after: Option<u64>,
}

/// Where some changes of a feed end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct FeedEnd {
    position: u64,
    /// As subscribers count it.
    pub reached: u64,
}

/// The changes that a consumer has not had. It counts as having had them only after [`confirm_feed`].
pub fn read_feed<'s>(tx: &mut Caller<'s>, name: &str, subscription: &Subscription) -> Result<(Results<'s>, FeedEnd)> {
    tx.reading(|tx| {
        let view = tx.find_view(&Name::parse(name))?;
        let position = tx.catalog()?.feed_position(&view)?;
        let reached = tx.catalog()?.feed_origin(&view)? + 2 * position;
        changes_up_to(tx, &view, subscription, position).map(|results| (results, FeedEnd { position, reached }))
    })
}

pub fn confirm_feed(tx: &mut Caller, name: &str, consumer: &str, end: FeedEnd) -> Result<()> {
    tx.exclusively(|tx| {
        let view = tx.find_view(&Name::parse(name))?;
        // The view may have been made anew since, and its feed with it.
        match tx.catalog()?.feed_origin(&view)? + 2 * end.position == end.reached {
            true => tx.atomically(|tx| Ok(tx.store()?.move_consumer(&view, consumer, end.position)?)),
            false => Ok(()),
        }
    })
}

fn changes_up_to<'s>(
    tx: &mut ReadTransaction<'_, 's>,
    view: &View,
    subscription: &Subscription,
    end: u64,
) -> Result<Results<'s>> {
    if view.definition.delivery.feed_rows.is_none() {
        return Err(
            Error::new(format!("{} has no change feed", view.name)).with_hint("create it WITH (change_feed = true)")
        );
    }
    if tx.database.is_read_only() && subscription.consumer.is_some() {
        return Err(Error::new("a consumer's position cannot be stored in a database that is open read-only"));
    }
    let (forgotten, place) = tx.store()?.feed_places(view, subscription.consumer.as_deref())?;
    let origin = tx.catalog()?.feed_origin(view)?;
    if subscription.after.is_some_and(|after| !(origin..=origin + 2 * end).contains(&after)) {
        let cause = "since the view was dropped or has other columns";
        return Err(Error::new(format!("the feed of {} has started again, {cause}", view.name)));
    }
    let had = place.or(subscription.after.map(|after| (after - origin) / 2)).unwrap_or(0);
    if had < forgotten && !subscription.snapshot {
        let loss = format!("the feed of {} no longer holds its changes {} to {forgotten}", view.name, had + 1);
        if let (Some(consumer), Some(_)) = (&subscription.consumer, place) {
            return Err(Error::new(format!("the consumer {consumer} fell behind: {loss}"))
                .with_hint("--snapshot starts it again from the view's present rows"));
        }
        if subscription.after.is_some() {
            return Err(Error::new(loss).with_hint("--snapshot starts again from the view's present rows"));
        }
        tx.warn(loss);
    }
    let changes = match subscription.snapshot {
        true => format!(
            "(SELECT $3 AS position, $5 AS change_timestamp, 'insert' AS op, NULL::JSON AS before, {} AS after FROM {} AS openivm_row)",
            image(&*view.plan()?, |name| format!("openivm_row.{}", identifier(name))),
            view.sql_name()
        ),
        false => changes_between(view) + " ORDER BY position",
    };
    let time = "strftime(change_timestamp::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%fZ')";
    let scope = tx.connection().with(params![&view.key, had, end, tx.display(view), now(tx.link())]);
    let rows = format!("{} AS before, {} AS after", shown("before"), shown("after"));
    Ok(scope.start(&format!("SELECT $4 AS view, position, {time} AS timestamp, op, {rows} FROM {changes}"))?)
}
