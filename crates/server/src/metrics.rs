//! `/metrics` for Prometheus, and `/health`. Neither shows a value from any row, which an error's text could.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine::connector::{Backlog, kept_up};
use engine::inspect::{Lag, Survey, survey};
use engine::session::Session;
use engine::view::Freshness;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

const LONGEST_REQUEST: usize = 8192;
const PATIENCE: Duration = Duration::from_secs(2);

/// A port alone is one on loopback.
pub fn listen(address: &str) -> Result<TcpListener> {
    let port = address.strip_prefix(':').unwrap_or(address).parse::<u16>().ok();
    let found =
        port.map(|port| SocketAddr::from(([127, 0, 0, 1], port))).or_else(|| address.to_socket_addrs().ok()?.next());
    let found = found.with_context(|| format!("--metrics takes a port, or an address with a port, not {address}"))?;
    TcpListener::bind(found).with_context(|| format!("cannot listen on {found}"))
}

/// The method and the path, without any query.
fn request(stream: &mut TcpStream) -> io::Result<(String, String)> {
    let (mut bytes, mut filled, started) = ([0; LONGEST_REQUEST], 0, Instant::now());
    stream.set_read_timeout(Some(PATIENCE))?;
    loop {
        let read = stream.read(&mut bytes[filled..])?;
        filled += read;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..filled]).map_err(io::Error::other)?.is_complete() {
            let path = request.path.and_then(|path| path.split('?').next());
            return Ok((request.method.unwrap_or_default().to_owned(), path.unwrap_or_default().to_owned()));
        }
        if read == 0 || started.elapsed() > PATIENCE {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Answers one request. `report` gives the metrics, or with `false` only checks that the database can be used.
pub fn answer(mut stream: TcpStream, report: impl FnOnce(bool) -> Result<String>) -> io::Result<()> {
    let (method, path) = request(&mut stream)?;
    let (status, body) = match (method.as_str(), path.as_str()) {
        ("GET" | "HEAD", "/metrics" | "/health") => match report(path == "/metrics") {
            Ok(text) => ("200 OK", text),
            Err(error) => {
                tracing::warn!("{path} failed: {error:#}");
                ("503 Service Unavailable", "the database cannot be used; the server's log says why\n".to_owned())
            }
        },
        ("GET" | "HEAD", _) => ("404 Not Found", "there are /metrics and /health\n".to_owned()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    stream.set_write_timeout(Some(PATIENCE))?;
    let headers = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close";
    let head = format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all((head + if method == "HEAD" { "" } else { &body }).as_bytes())
}

/// One reading of each series.
#[derive(Default)]
struct Readings(Registry);

impl Readings {
    /// Each of `values` comes with a value for each of `labels`.
    fn gauge<'a, const N: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> prometheus::Result<()> {
        let series = GaugeVec::new(Opts::new(name, help).namespace("openivm"), &labels)?;
        values.into_iter().for_each(|(labels, value)| series.with_label_values(&labels).set(value));
        self.0.register(Box::new(series))
    }

    fn counter(&self, (name, help): (&str, &str), value: f64) -> prometheus::Result<()> {
        let series = CounterVec::new(Opts::new(name, help).namespace("openivm"), &[])?;
        series.with_label_values::<&str>(&[]).inc_by(value);
        self.0.register(Box::new(series))
    }

    fn of_views(&self, Survey { views, lags, .. }: &Survey) -> prometheus::Result<()> {
        let seconds = |lag: &Lag| match lag {
            Lag::Fresh => 0.0,
            Lag::AtMost(lag) => lag.as_secs_f64(),
            Lag::Unknown => f64::INFINITY,
        };
        let lags = views.iter().zip(lags).map(|(view, lag)| ([view.name.as_str()], seconds(lag)));
        self.gauge(("view_lag_seconds", "The age of the oldest change that a view may lack"), ["view"], lags)?;
        type Measure = fn(&engine::inspect::Status) -> Option<f64>;
        let measures: [(&str, &str, Measure); 6] = [
            ("view_pending_rows", "Changes that wait for a view's next refresh", |view| Some(view.pending as f64)),
            ("view_rows", "The rows of a view", |view| view.rows.map(|rows| rows as f64)),
            ("view_last_success_timestamp_seconds", "When a view was last refreshed or built", |view| {
                view.last_success.map(|(micros, _)| micros as f64 / 1e6)
            }),
            ("view_last_duration_seconds", "How long that refresh took", |view| {
                view.last_success.map(|(_, millis)| millis / 1e3)
            }),
            ("view_failures", "Refreshes that have failed since the last success", |view| Some(view.failures as f64)),
            ("view_broken", "1 if a view cannot be refreshed as it is defined", |view| {
                Some(matches!(view.freshness, Freshness::Broken(_)).into())
            }),
        ];
        for (name, help, measure) in measures {
            let values = views.iter().filter_map(|view| Some(([view.name.as_str()], measure(view)?)));
            self.gauge((name, help), ["view"], values)?;
        }
        let waiting = views.iter().flat_map(|view| {
            view.undelivered.iter().map(|own| ([view.name.as_str(), own.sink.as_str()], own.changes as f64))
        });
        self.gauge(("sink_backlog_rows", "A view's changes that another system has not had"), ["view", "sink"], waiting)
    }
}

/// `connections` are counted by their kind.
pub fn metrics(session: &mut Session, connections: &BTreeMap<&str, usize>) -> Result<String> {
    let (readings, survey) = (Readings::default(), survey(&mut session.caller(), &[])?);
    readings.of_views(&survey)?;
    // An origin's slot holds its log also while no view reads it.
    let mut backlogs = survey.backlogs;
    backlogs.extend(
        session.caller().reading(|tx| kept_up(tx).and_then(|sources| engine::connector::backlogs(tx, sources)))?,
    );
    let sources: Vec<(String, Option<Backlog>)> =
        backlogs.into_iter().map(|(source, backlog)| (source.title(), backlog.ok())).collect();
    type Measure = fn(&Backlog) -> Option<f64>;
    let measures: [(&str, &str, Measure); 3] = [
        ("source_backlog", "Changes in another system that its table lacks", |own| Some(own.changes as f64)),
        ("source_lag_seconds", "The age of the oldest of them", Backlog::lag),
        ("source_held_log_bytes", "The log that PostgreSQL keeps for a slot", |own| Some(own.held_bytes? as f64)),
    ];
    for (name, help, measure) in measures {
        let values = sources.iter().filter_map(|(name, backlog)| Some(([name.as_str()], measure(backlog.as_ref()?)?)));
        readings.gauge((name, help), ["source"], values)?;
    }
    let reached = sources.iter().map(|(name, backlog)| ([name.as_str()], backlog.is_some().into()));
    readings.gauge(("source_up", "1 if the system of a source answers"), ["source"], reached)?;
    let connections = connections.iter().map(|(kind, count)| ([*kind], *count as f64));
    readings.gauge(("connections", "Clients that are connected"), ["kind"], connections)?;

    let database = &session.database().0;
    let waits = database.lock_waits();
    readings.gauge(("lock_waiting", "Sessions that wait for the write lock"), [], [([], waits.waiting as f64)])?;
    readings.counter(("lock_waits_total", "How often a session had to wait for the write lock"), waits.count as f64)?;
    readings.counter(("lock_wait_seconds_total", "How long they waited"), waits.time.as_secs_f64())?;
    let size = database.file().map_or(Ok(0), |file| file.metadata().map(|found| found.len()))?;
    let sizes = [(["database"], size as f64), (["log"], database.logged_bytes() as f64)];
    readings.gauge(("file_size_bytes", "The size of the file, and of its write-ahead log"), ["file"], sizes)?;
    Ok(TextEncoder::new().encode_to_string(&readings.0.gather())?)
}
