//! A line on the terminal that shows what long work is doing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use db::Interrupter;
use engine::transaction::Activity;
use indicatif::{ProgressBar, ProgressStyle};

const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    watched: Option<(Interrupter, Activity)>,
    since: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Progress {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nothing is shown until this is called.
    pub fn watch(&self, interrupter: Interrupter, activity: Activity) {
        if self.state().watched.replace((interrupter, activity)).is_none() {
            let state = Arc::downgrade(&self.0);
            std::thread::spawn(move || {
                while state.upgrade().map(|state| Self(state).tick()).is_some() {
                    std::thread::sleep(TICK);
                }
            });
        }
    }

    fn tick(&self) {
        let State { watched: Some((interrupter, activity)), since: Some(since), bar } = &mut *self.state() else {
            return;
        };
        if since.elapsed() >= DELAY {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = bar.get_or_insert_with(|| ProgressBar::new_spinner().with_style(style));
            let percent = interrupter.percent_done().map(|percent| format!("{percent:.0}%  ")).unwrap_or_default();
            bar.set_message(format!(
                "{:.1} s  {percent}{}",
                since.elapsed().as_secs_f64(),
                crate::render::printable(&activity.get())
            ));
            bar.tick();
        }
    }

    pub fn start(&self) {
        self.state().since = Some(Instant::now());
    }

    pub fn stop(&self) {
        let mut state = self.state();
        state.since = None;
        if let Some(bar) = state.bar.take() {
            bar.finish_and_clear();
        }
    }
}
