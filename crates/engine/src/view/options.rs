//! A view's options and its schedule, checked before anything is built.

use std::path::Path;

use compiler::syntax::{CreateView, Name, Occasion, Quoted, Timing};
use db::{Queryable, params};

use super::graph::cascading;
use super::outside::outside_source;
use crate::bind::ObjectName;
use crate::catalog::{Delivery, Host, Schedule, Time, View, anchored, next_by_cron, now};
use crate::connector::parse_address;
use crate::error::{Error, Result};
use crate::settings::{self, Cascade, CastMode};
use crate::sink::parse_cast_mode;
use crate::transaction::{Caller, ReadTransaction};

pub const KNOWN_OPTIONS: [&str; 6] =
    ["change_feed", "change_feed_rows", "publish", "publish_table", "cast_mode", "append_only"];

const FEED_ROWS: u64 = 1_000_000;

const LONGEST_INTERVAL: f64 = 100.0 * 365.0 * 86_400.0;

fn option<'a>(options: &'a [(String, String)], name: &str) -> Option<&'a str> {
    options.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

fn refusal(name: &str, value: &str, example: &str) -> Error {
    Error::new(format!("the option {name} cannot be '{value}'")).with_hint(format!("for example, {name} = {example}"))
}

fn flag(options: &[(String, String)], name: &str) -> Result<bool> {
    match option(options, name).unwrap_or("false") {
        value if value.eq_ignore_ascii_case("true") => Ok(true),
        value if value.eq_ignore_ascii_case("false") => Ok(false),
        value => Err(refusal(name, value, "true")),
    }
}

/// The option `cast_mode`, if it is given.
pub fn cast_mode(options: &[(String, String)]) -> Result<Option<CastMode>> {
    let parse = |given: &str| {
        parse_cast_mode(given).ok_or_else(|| refusal("cast_mode", given, "'strict', 'assign' or 'explicit'"))
    };
    option(options, "cast_mode").map(parse).transpose()
}

pub fn first_by_cron(Quoted { text, position }: &Quoted, now: Time) -> Result<Time> {
    next_by_cron(text, now).map_err(|cause| {
        Error::new(format!("'{text}' is not a cron expression that ever comes due ({cause})"))
            .at(*position)
            .with_hint("give minute, hour, day, month and weekday, as in '30 6 * * MON-FRI', or a name like '@hourly'")
    })
}

/// The schedule that `timing` asks for. A view keeps its turn if that is the one that it has.
pub fn schedule_for(tx: &mut ReadTransaction, timing: Option<&Timing>, view: &View) -> Result<Schedule> {
    let before = if tx.catalog()?.current(view).is_some() { tx.store()?.schedule(view)? } else { Schedule::default() };
    let (mut interval, mut cron, mut on) = (None, None, None);
    match timing {
        Some(Timing::Every(given)) => interval = Some(seconds_in(tx, given)?),
        Some(Timing::Cron(given)) => cron = first_by_cron(given, now(tx.link())).map(|_| Some(given.text.clone()))?,
        Some(Timing::On(occasion)) => on = Some(*occasion),
        None => {}
    }
    if on == Some(Occasion::Commit) {
        check_on_commit(tx, view)?;
    }
    Ok(match (interval, &cron, on) == (before.interval, &before.cron, before.on) {
        true => before,
        false => Schedule { interval, cron, on, ..before }.starting(now(tx.link())),
    })
}

/// A transaction writes one database, and hears of no change elsewhere.
fn check_on_commit(tx: &mut ReadTransaction, view: &View) -> Result<()> {
    let upstream = tx.catalog()?.feeding(view);
    let upstream = cascading(tx, upstream, Cascade::Upstream)?;
    let catalog = tx.catalog()?;
    let outside = upstream.iter().map(|other| &**other).chain([view]).find_map(|own| outside_source(catalog, own));
    let is_shared = matches!(tx.catalog()?.placement(&view.home)?.host, Host::Server(_));
    let cause = match outside {
        Some(source) => format!("it depends on {source}, which can change outside a transaction of its database"),
        None if is_shared => "its registry is in PostgreSQL".to_owned(),
        None => return Ok(()),
    };
    Err(Error::new(format!("{} cannot be refreshed on commit, because {cause}", view.name))
        .with_hint("use REFRESH ON CHANGE"))
}

fn seconds_in(tx: &ReadTransaction, Quoted { text, position }: &Quoted) -> Result<i64> {
    let fault = match tx.connection().one::<Option<f64>>("SELECT epoch(TRY_CAST($1 AS INTERVAL))", &params![text])? {
        Some(seconds @ 60.0..=LONGEST_INTERVAL) => return Ok(seconds as i64),
        Some(..60.0) => "is shorter than one minute, the least interval",
        Some(_) => "is longer than 100 years",
        None => "is not an interval",
    };
    Err(Error::new(format!("'{text}' {fault}")).at(*position).with_hint("for example, REFRESH EVERY '5 minutes'"))
}

pub fn delivery_for(tx: &mut ReadTransaction, create: &CreateView, home: &str) -> Result<Delivery> {
    let options = &create.options;
    flag(options, "append_only")?;
    let rows = option(options, "change_feed_rows").map_or(Ok(FEED_ROWS), |given| {
        let rows = given.replace('_', "").parse().ok().filter(|rows| (1..1 << 62).contains(rows));
        rows.ok_or_else(|| refusal("change_feed_rows", given, "100000"))
    })?;
    let mode = cast_mode(options)?.map_or_else(|| settings::CAST_MODE.get(tx.link()), Ok)?;
    let sink = create.name.last().split_once('$').filter(|(sink, suffix)| !sink.is_empty() && !suffix.is_empty());
    let target = option(options, "publish");
    let server = target.map_or(Ok(None), |target| parse_address(tx.database.connectors, target))?;
    let (file, server) = (target.filter(|_| server.is_none()), server.map(|address| address.without_password()));
    Ok(Delivery {
        to_remote: writes_remote(tx, &create.name, sink.map(|(sink, _)| sink))?,
        to_server: published_table(tx, create, server)?,
        feed_rows: flag(options, "change_feed")?.then_some(rows),
        publish: file.map(|path| published_path(tx, path, home)).transpose()?,
        sink: sink.map(|(sink, _)| (sink.to_owned(), mode.to_string())),
    })
}

/// A view in the schema of an attached system does, unless its sink is a plain table from before that was attached.
fn writes_remote(tx: &mut ReadTransaction, name: &Name, sink: Option<&str>) -> Result<bool> {
    let systems = tx.catalog()?.systems()?;
    if systems.is_empty() {
        return Ok(false);
    }
    let [home, schema, _] = tx.place_for_new(name)?;
    let is_plain = match sink.map(|sink| ObjectName::new(&home, &home, &schema, sink)) {
        Some(sink) => tx.exists(&home, &sink)? && tx.catalog()?.remote_source(&home, &sink)?.is_none(),
        None => false,
    };
    match systems.iter().find(|system| system.home == home && system.name.eq_ignore_ascii_case(&schema)) {
        Some(system) if !system.can_be_written => {
            Err(Error::new(format!("the schema {schema} has only the tables that it follows"))
                .with_hint("create the view in another schema; the option publish sends its rows to PostgreSQL"))
        }
        system => Ok(!is_plain && system.is_some()),
    }
}

fn published_table(tx: &Caller, create: &CreateView, server: Option<String>) -> Result<Option<(String, Vec<String>)>> {
    match (server, option(&create.options, "publish_table").map(Name::parse)) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(Error::new("the option publish_table needs a server to publish to")
            .with_hint("for example, publish = 'postgresql://host/db'")),
        (Some(_), Some(table)) if table.0.len() > 2 => {
            Err(refusal("publish_table", &table.to_string(), "'sales.totals'"))
        }
        (Some(server), table) => {
            tx.check_may_publish_to_server()?;
            Ok(Some((server, table.map_or_else(|| vec![create.name.last().to_owned()], |table| table.0))))
        }
    }
}

/// The definition as it may be stored. A password that it had serves until the database closes.
pub fn without_passwords(tx: &mut Caller, mut create: CreateView) -> Result<CreateView> {
    for (_, target) in create.options.iter_mut().filter(|(option, _)| option == "publish") {
        tx.allow_password_for(target);
        if let Some(address) = parse_address(tx.database.connectors, target)?.filter(|own| own.has_password()) {
            tx.check_may_publish_to_server()?;
            tx.note(format!("the password is not stored: later runs take it from {}", address.password_source()));
            *target = tx.database.remember(address);
        }
    }
    Ok(create)
}

/// Gives a view that has no change feed one, without building it again.
pub fn start_feed(tx: &mut Caller, view: &View) -> Result<()> {
    tx.exclusively(|tx| {
        let Some(mut view) = tx.catalog()?.current(view).map(std::sync::Arc::unwrap_or_clone) else { return Ok(()) };
        view.definition.delivery.feed_rows.get_or_insert(FEED_ROWS);
        tx.atomically(|tx| Ok(tx.store()?.save_view(view, &[]).map(drop)?))
    })
}

fn published_path(tx: &ReadTransaction, given: &str, home: &str) -> Result<String> {
    let path = Path::new(given);
    let is_known = |known: &&str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(known));
    if !["parquet", "csv"].iter().any(is_known) {
        return Err(refusal("publish", given, "'totals.parquet', 'totals.csv' or 'postgresql://host/db'"));
    }
    tx.check_path("write", given)?;
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(Error::new(format!("cannot publish to {given}: there is no folder {}", folder.display())));
    }
    Ok(anchored(tx.connection(), given, home)?)
}
