//! The MySQL and MariaDB backend of fencelock, and [`fence()`] for writes to such a database.
//!
//! A claim is a row, and a name's queue is its rows in the order of their tokens. Three rules make
//! that safe, although no transaction ever waits for its client:
//!
//! 1. A row joins only at the end of its queue, because a transaction locks the name's token
//!    counter before it adds one.
//! 2. So a claim that any read shows at the head of its queue stays there until it is deleted, and
//!    its grant can be recorded later, in the column `granted_at`.
//! 3. A claim is reported as held only when its grant is recorded and its lease is running.
//!
//! To follow a call, start at `batch.rs`. It decides what each operation needs, `request.rs` turns
//! that into SQL for one round trip, and `pool.rs` finds a connection for it. `server_check.rs`
//! finds out whether the server may have lost grants.

mod batch;
mod connection;
mod creation;
mod diagnose;
mod failure;
mod fence;
mod insert;
mod inspect;
mod marker;
mod options;
mod packet;
mod pool;
mod queue_head;
mod queue_reads;
mod queue_tail;
mod record;
mod request;
mod reserved_row;
mod row;
mod schema;
mod server;
mod server_check;
mod sql;
mod stamps;
mod store;
mod stripes;
mod sweep;
mod tls;

pub use fence::{FenceError, create_fence_table, fence};
pub use sql::DDL;
/// The driver, in the version whose transactions [`fence()`] takes.
pub use sqlx;
pub use store::MySqlStore;
