//! `openivm serve`: PostgreSQL's protocol, with a thread and a session for each client.
//!
//! [`supervisor`] opens the database and accepts connections. A client gets through [`login`], and [`conversation`] then
//! answers its messages. Each statement is read as a [`command`], which [`backend`] runs. Its rows wait in a [`portal`],
//! where [`encode`] spells them as PostgreSQL does. [`clients`] holds every client to its time limits.
//!
//! Programs on this machine come by the sockets of [`local`], and [`visitors`] hands them to the program around the server.

mod backend;
mod catalog;
mod clients;
mod command;
mod conversation;
mod copy;
mod decode;
mod dialect;
mod encode;
mod failure;
mod from;
mod inference;
mod literals;
pub mod local;
mod login;
mod metrics;
mod outline;
mod portal;
mod promise;
mod public;
mod rewrite;
mod schedules;
mod settings;
mod signature;
mod subscribe;
mod supervisor;
mod template;
#[cfg(test)]
mod tests;
mod traits;
mod transactions;
mod transfer;
mod types;
mod visitors;
mod wire;
mod zone;

pub use supervisor::{GRACE, Limits, Options, Program, serve};
pub use traits::may_write;
