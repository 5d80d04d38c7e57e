//! The MySQL and MariaDB backend of fencelock, and [`fence`] for writes to such a database.
//!
//! A claim is a row, and a name's queue is its rows in the order of their tokens. Rows join only
//! at the end, so a claim that any snapshot shows at the front stays granted for as long as it
//! exists. That lets the client write blindly, commit, and then apply the admission rule to what
//! it reads, all in one request. Where the queue was empty there is not even anything to read. No transaction ever waits for its client's next move.

mod addition;
mod batch;
mod diagnose;
mod failure;
mod fence;
mod front;
mod inspect;
mod marker;
mod options;
mod poll;
mod pool;
mod round;
mod row;
mod schema;
mod session;
mod sql;
mod stamps;
mod store;
mod stripes;
mod sweep;
mod waiters;
mod waves;

pub use fence::{FenceError, create_fence_table, fence};
/// The driver, in the version whose transactions [`fence`] takes.
pub use sqlx;
pub use store::MySqlStore;
