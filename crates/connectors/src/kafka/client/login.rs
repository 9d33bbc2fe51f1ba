//! Which brokers may get the password in the environment. A database file can name any, so its word is not enough.

use std::sync::{Mutex, PoisonError};

use db::DbResult;

use super::Cluster;

/// The clusters that the user has attached. Like the environment, they belong to the whole process.
static GIVEN: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());

fn brokers(servers: &str) -> impl Iterator<Item = String> {
    servers.split(',').map(|broker| broker.trim().to_ascii_lowercase())
}

impl Cluster {
    /// For a cluster that the user gave, and not a file.
    pub fn allow_password(&self) {
        let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
        if !given.iter().any(|own| own.is_reached_as(self)) {
            given.push(self.clone());
        }
    }

    fn may_get_password(&self) -> bool {
        let is_listed = |listed: String| brokers(&self.servers).all(|own| brokers(&listed).any(|other| other == own));
        std::env::var(self.variable("servers")).is_ok_and(is_listed)
            || GIVEN.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|own| own.is_reached_as(self))
    }

    /// Fails if the cluster asks for a password that it cannot have.
    pub(super) fn check_login(&self) -> DbResult<()> {
        let uses_sasl = self.option("security_protocol").is_some_and(|name| name.to_lowercase().starts_with("sasl"));
        let (password, servers) = (self.variable("sasl_password"), self.variable("servers"));
        if uses_sasl && self.option("sasl_password").is_none() {
            return Err(self.failure(format_args!("it needs a password in {password}")));
        }
        if uses_sasl && !self.may_get_password() {
            return Err(self.failure(format_args!(
                "{password} is not sent to brokers that only the database names; if they are yours, list them in {servers}"
            )));
        }
        Ok(())
    }
}
