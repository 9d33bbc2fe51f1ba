//! Accepts the programs that come by a local socket, and those who ask for the metrics.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{Builder, sleep};

use anyhow::{Context, Result};
use engine::transaction::{Visitor, locked};

use crate::clients::Phase;
use crate::failure::Failure;
use crate::local::{Rights, Visit};
use crate::metrics::{answer, metrics};
use crate::supervisor::{STACK_BYTES, Server, TICK};

impl Server {
    /// `files` is the folder in which each gets one.
    pub fn accept_visitors(self: Arc<Self>, listener: UnixListener, rights: Rights, files: Arc<Path>) {
        for stream in listener.incoming() {
            let (server, files) = (self.clone(), files.clone());
            let attend = move |stream| {
                server.visitors.fetch_add(1, Ordering::SeqCst);
                // A panic ends this visit only.
                if let Ok(Err(error)) = catch_unwind(AssertUnwindSafe(|| server.attend_to(stream, rights, &files))) {
                    tracing::warn!("a local client was turned away: {error:#}");
                }
                server.visitors.fetch_sub(1, Ordering::SeqCst);
            };
            if let Err(error) = stream.and_then(|own| Builder::new().stack_size(STACK_BYTES).spawn(move || attend(own)))
            {
                tracing::warn!("cannot accept a local client: {error}");
                sleep(TICK);
            }
        }
    }

    fn attend_to(&self, stream: UnixStream, rights: Rights, files: &Path) -> Result<()> {
        let opening = loop {
            match self.open_for_clients() {
                Some(opening) => break opening,
                None if (self.program.must_stop)() => return Ok(()),
                None => sleep(TICK / 5),
            }
        };
        let (mut session, folder) = (opening.connect()?, files.join(format!("{:016x}", fastrand::u64(..))));
        session.client().visitor = Some(Visitor { folder: folder.clone(), is_operator: rights == Rights::Operate });
        (self.program.attend)(Visit {
            stream,
            session,
            rights,
            folder: folder.clone(),
            allowed_folders: &self.folders,
            idle_limit: self.limits.idle,
            stopping_for: &|| opening.ended_at.get().map(|time| time.elapsed()),
            on_failure: &|error| _ = opening.is_broken_by(&Failure::from(error.clone())),
        });
        // It has none unless it sent or wrote a file.
        std::fs::remove_dir_all(folder).ok();
        Ok(())
    }

    /// Each request gets a thread, so that a slow one holds up no check of health.
    pub fn accept_monitors(self: Arc<Self>, listener: TcpListener) {
        const MOST_AT_ONCE: usize = 16;
        let running = Arc::new(());
        for stream in listener.incoming().flatten().filter(|_| Arc::strong_count(&running) <= MOST_AT_ONCE) {
            let (server, running) = (self.clone(), running.clone());
            let work = move || drop((answer(stream, |is_whole| server.report(is_whole)), running));
            // Whoever asked finds the connection closed.
            Builder::new().stack_size(STACK_BYTES).spawn(work).ok();
        }
    }

    fn report(&self, with_metrics: bool) -> Result<String> {
        let opening = self.open_for_clients().context("the database is not open")?;
        let mut session = opening.connect()?;
        if !with_metrics {
            session.execute("SELECT 1").inspect_err(|error| _ = opening.is_broken_by(&Failure::from(error.clone())))?;
            return Ok("ok\n".to_owned());
        }
        let clients = locked(&self.clients).values().filter(|client| client.phase() != Phase::LoggingIn).count();
        metrics(&mut session, &BTreeMap::from([("postgres", clients), ("local", self.visitors.load(Ordering::SeqCst))]))
    }
}
