//! Connections to other systems, which the sessions of a database keep between uses.

use std::sync::Mutex;

use engine::transaction::locked;

/// A connection is lent to one user at a time, and comes back only if all went well.
pub struct Idle<T>(Mutex<Vec<T>>);

impl<T> Default for Idle<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Idle<T> {
    pub fn take(&self, fits: impl Fn(&T) -> bool) -> Option<T> {
        locked(&self.0).extract_if(.., |idle| fits(idle)).next()
    }

    pub fn lend<R, E>(&self, client: T, work: impl FnOnce(&T) -> Result<R, E>) -> Result<R, E> {
        work(&client).inspect(|_| locked(&self.0).push(client))
    }
}
