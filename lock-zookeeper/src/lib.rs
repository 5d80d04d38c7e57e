//! The ZooKeeper backend of fencelock. It needs ZooKeeper 3.6 or later.
//!
//! A claim is an ephemeral sequential node under `/locks/<name>`, as with Curator's
//! `InterProcessMutex`. Its token is the id of the transaction that created it, and its lease is
//! the session's timeout.
//!
//! The source has four layers, and each uses only those that follow it:
//!
//! - `session` keeps one session connected.
//! - `claims` creates, watches and deletes the nodes of claims. Start at `claims/apply.rs`.
//! - `queue` is what the client knows of the queues in which it has claims. It does no I/O.
//! - `nodes` reads and writes nodes. Inspection, stamps and diagnosis need nothing else.

mod claims;
mod diagnose;
mod error;
mod inspect;
mod layout;
mod nodes;
mod queue;
mod session;
mod settings;
mod stamps;
mod store;

pub use store::ZooKeeperStore;
