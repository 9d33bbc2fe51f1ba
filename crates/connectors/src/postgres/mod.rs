//! PostgreSQL, as the place of a registry or of a view's published rows, and as a source.

mod address;
mod client;
mod follow;
mod lease;
mod sending;
mod sink;
mod table;
mod types;

use std::sync::Arc;

use db::DbResult;
use engine::connector::{Connector, ServerAddress};
use engine::sink::Sink;

use self::address::Address;
pub use self::follow::Follow;
use self::sink::PublishedTable;

#[derive(Debug)]
pub struct PostgreSql;

impl Connector for PostgreSql {
    fn sinks(&self) -> &'static [&'static dyn Sink] {
        &[&PublishedTable]
    }

    fn address(&self, text: &str) -> Option<DbResult<Arc<dyn ServerAddress>>> {
        Some(Address::parse(text)?.map(|address| Arc::new(address) as _))
    }
}
