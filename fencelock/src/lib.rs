//! Distributed locks with fencing tokens on Redis, ZooKeeper, MySQL, PostgreSQL and SQLite.
//!
//! One URL picks the store, and the code stays the same.
//!
//! ```
//! # async fn build_report(_: fencelock::Token) -> Result<u32, fencelock::Error> { Ok(1) }
//! # #[tokio::main] async fn main() -> Result<(), fencelock::Error> {
//! let locks = fencelock::connect("memory://").await?; // or redis://, zookeeper://, mysql://
//!
//! // It waits its turn, renews the lock, drops the work if the lock is lost, and releases on every path.
//! let pages = locks.lock("report").run(|held| async move { build_report(held.token()).await }).await?;
//! # Ok(()) }
//! ```
//!
//! [`Locks`] is the client, and [`Request`] has the options and recipes.
//!
//! | feature | adds |
//! |---|---|
//! | `redis`, `zookeeper`, `mysql`, `postgres`, `sqlite` | that backend, as the module of the same name, and only its driver |
//! | `blocking` | the module `blocking`, for programs with no async runtime |
//! | `metrics` | wait and hold times, counts and losses, through the `metrics` crate |

#[cfg(feature = "blocking")]
pub mod blocking;
mod connect;

pub use connect::{connect, connect_lazy};
pub use lock_core::*;
#[cfg(feature = "mysql")]
pub use lock_mysql as mysql;
#[cfg(feature = "postgres")]
pub use lock_postgres as postgres;
#[cfg(feature = "redis")]
pub use lock_redis as redis;
#[cfg(feature = "sqlite")]
pub use lock_sqlite as sqlite;
#[cfg(feature = "zookeeper")]
pub use lock_zookeeper as zookeeper;
