//! The Redis backend of fencelock, for Redis 7 or later and Valkey.
//!
//! It is the reference for whoever writes a backend. Read it in this order:
//!
//! | file | what it does |
//! |---|---|
//! | `store.rs` | implements the trait, by handing each call to one of the files below |
//! | `batch.rs`, `lua/alone.lua`, `lua/batch.lua` | carries out a batch of operations in one script call |
//! | `lua/rules.lua`, `lua/queue.lua` | how a queue moves, and how it is stored |
//! | `wake.rs` | hears of grants, on one channel per client |
//! | `recovery.rs`, `lua/recovery.lua` | notices that a server may have lost data |
//! | `client.rs`, `node.rs`, `topology/` | gets a script to the right server |

mod batch;
mod client;
mod diagnose;
mod dial;
mod error;
mod inspect;
mod keys;
mod migration;
mod node;
mod recovery;
mod script;
mod settings;
mod store;
mod topology;
mod wake;

/// The driver, in the version whose client [`RedisStore::from_client`] takes.
pub use redis;
pub use store::RedisStore;
