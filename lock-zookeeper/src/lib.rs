//! The ZooKeeper backend of fencelock.
//!
//! A claim is an ephemeral sequential node under `/locks/<name>`, as with Curator's
//! `InterProcessMutex`. Its token is the id of the transaction that created it, and its lease is
//! the session's timeout. It needs ZooKeeper 3.6 or later.
//!
//! A batch goes one way. `apply` asks `plan` what to write, `change` writes it through `multi`,
//! `refresh` reads what the `book` of this session's nodes cannot tell, `answer` says where each
//! claim stands, and `watch` waits for what holds it back. `session` keeps a `connection` up.

mod acl;
mod answer;
mod apply;
mod book;
mod change;
mod cleanup;
mod clock;
mod connection;
mod diagnose;
mod dial;
mod error;
mod heartbeat;
mod inspect;
mod layout;
mod multi;
mod plan;
mod refresh;
mod room;
mod screen;
mod session;
mod settings;
mod stamps;
mod store;
mod view;
mod wakes;
mod watch;

pub use store::ZooKeeperStore;
