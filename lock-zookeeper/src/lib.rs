//! The ZooKeeper backend of fencelock.
//!
//! A claim is an ephemeral sequential node under `/locks/<name>`, as with Curator's
//! `InterProcessMutex`. Its token is the id of the transaction that created it, and its lease is
//! the session's timeout. It needs ZooKeeper 3.6 or later.

mod acl;
mod answer;
mod apply;
mod book;
mod change;
mod cleanup;
mod connection;
mod diagnose;
mod driver;
mod error;
mod heartbeat;
mod inspect;
mod layout;
mod line;
mod multi;
mod plan;
mod refresh;
mod session;
mod settings;
mod stamps;
mod store;
mod wakes;
mod watch;

pub use store::ZooKeeperStore;
