//! Ctrl-C. It cancels the running statement; whoever started that decides what follows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use db::Interrupter;
use engine::error::Error;

static TARGET: Mutex<Option<Interrupter>> = Mutex::new(None);
static PRESSED: AtomicBool = AtomicBool::new(false);
static WAITING_FOR_INPUT: AtomicBool = AtomicBool::new(false);

static TERMINATED: AtomicBool = AtomicBool::new(false);

/// Makes SIGTERM do what Ctrl-C does.
pub fn also_on_termination() -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    std::thread::spawn(move || {
        for _ in signals.forever() {
            TERMINATED.store(true, Ordering::SeqCst);
            on_press();
        }
    });
    Ok(())
}

pub fn was_terminated() -> bool {
    TERMINATED.load(Ordering::SeqCst)
}

pub fn direct_to(interrupter: Interrupter) {
    static INSTALL: Once = Once::new();
    *TARGET.lock().unwrap_or_else(PoisonError::into_inner) = Some(interrupter);
    // Without a handler Ctrl-C ends the process, which is safe too.
    INSTALL.call_once(|| drop(ctrlc::set_handler(on_press)));
}

fn on_press() {
    if WAITING_FOR_INPUT.load(Ordering::SeqCst) {
        std::process::exit(130);
    }
    PRESSED.store(true, Ordering::SeqCst);
    if let Some(interrupter) = &*TARGET.lock().unwrap_or_else(PoisonError::into_inner) {
        interrupter.interrupt();
    }
}

pub fn check() -> anyhow::Result<()> {
    if PRESSED.load(Ordering::SeqCst) { Err(Error::interrupted().into()) } else { Ok(()) }
}

pub fn reset() {
    PRESSED.store(false, Ordering::SeqCst);
}

/// A read of standard input cannot be cancelled, so Ctrl-C ends the process then.
pub fn while_waiting<T>(wait: impl FnOnce() -> T) -> T {
    WAITING_FOR_INPUT.store(true, Ordering::SeqCst);
    let value = wait();
    WAITING_FOR_INPUT.store(false, Ordering::SeqCst);
    value
}
