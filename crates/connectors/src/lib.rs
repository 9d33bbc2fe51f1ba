//! Kafka and PostgreSQL, behind the engine's traits. Only openivm uses this crate, so any release may change it.

#![deny(clippy::undocumented_unsafe_blocks)]

mod kafka;
mod pool;
mod postgres;
mod writes;

pub const ALL: engine::connector::Connectors = &[&kafka::Kafka, &postgres::PostgreSql, &postgres::Follow];
