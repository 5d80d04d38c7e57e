//! The SQLite backend of fencelock: locks between the processes of one Unix host, with no server.
//!
//! A claim is a row, and a batch is one transaction: read the queues, let lock-core's `ClaimQueue`
//! change them, and write back what has changed.
//!
//! To follow a call, start at `store.rs`, and go on to `queues.rs`. Those two and `stamps.rs` are
//! what any backend has. The module `database` has what is special about a file that processes
//! share: taking turns to write, and noticing that the file was deleted.
#![cfg(unix)]

mod clock;
mod database;
mod diagnose;
mod failure;
mod queues;
mod row;
mod stamps;
mod store;

pub use store::SqliteStore;
