//! The PostgreSQL backend of fencelock, and [`fence()`] for writes to such a database.
//!
//! A claim is a row. Each call is one simple query, which is one round trip and one transaction,
//! and leaves nothing in the session. So it works through a transaction pooler, and the server never
//! waits for a client while it holds a lock.
//!
//! To follow a call, start at `batch.rs`, which calls the function in `queue.sql` through
//! `client.rs`. `epoch.rs` and `epoch.sql` find out whether the server may have lost grants.

mod batch;
mod client;
mod connection;
mod diagnose;
mod epoch;
mod failure;
mod fence;
mod listener;
mod options;
mod queries;
mod store;

pub use connection::DDL;
pub use fence::{FenceError, create_fence_table, fence};
/// The driver, in the version whose transactions [`fence()`] takes.
pub use sqlx;
pub use store::PostgresStore;
