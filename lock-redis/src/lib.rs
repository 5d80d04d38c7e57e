//! The Redis backend of fencelock, for Redis 6.2 or later and Valkey.
//!
//! It is the reference for whoever writes a backend. Each lock name has a queue of claims in Redis,
//! and Lua scripts make every change to it. This table follows one `lock` call down to the server.
//!
//! | file | what it does |
//! |---|---|
//! | `store.rs` | implements the trait, by handing each call to one of the files below |
//! | `batch.rs` | turns a batch of operations into a script call, and reads the answers |
//! | `client.rs`, `topology/` | finds the server that has each name, and runs a script there |
//! | `node.rs`, `connection.rs`, `login.rs` | keeps one connection to each server, which also brings the wake-ups |
//! | `server_check.rs`, `info.rs`, `slots.rs` | keeps the epoch record, which shows whether a server may have lost data |
//! | `lua/batch_start.lua`, `lua/fast_path.lua`, `lua/slow_path.lua` | carries out the batch |
//! | `lua/rules.lua`, `lua/queue.lua`, `lua/storage.lua` | says how a queue moves, what it consists of, and where it is stored |
//!
//! A waiter is woken like this. The release grants it and publishes its id (`lua/rules.lua`).
//! `connection.rs` passes the id to `RedisStore::changed`, and lock-core sends an `Op::Check`, whose
//! answer has the token. All of this runs on fencelock's I/O thread, and so do the driver's tasks.

mod batch;
mod client;
mod connection;
mod diagnose;
mod error;
mod info;
mod inspect;
mod keys;
mod login;
mod migration;
mod node;
mod scan;
mod script;
mod server_check;
mod settings;
mod shared_attempt;
mod slots;
mod stamps;
mod store;
mod sweep;
mod topology;

/// The driver, in the version whose client [`RedisStore::from_client`] takes.
pub use redis;
pub use store::RedisStore;
