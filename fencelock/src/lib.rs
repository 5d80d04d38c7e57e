//! Distributed locks with fencing tokens on Redis, ZooKeeper, MySQL, PostgreSQL and SQLite.
//!
//! One URL picks the store, and the code stays the same.
//!
//! ```
//! #[tokio::main]
//! async fn main() -> Result<(), fencelock::Error> {
//!     let locks = fencelock::connect("memory://").await?; // or the URL of a server
//!
//!     // It waits its turn, renews the lock, drops the work if the lock is lost, and releases on every path.
//!     locks.lock("report").with(async |held| println!("fencing token {}", held.token())).await
//! }
//! ```
//!
//! [`connect`] gives you a [`Locks`], the client. Its `lock` and `try_lock` give a [`Request`].
//!
//! | to | use |
//! |---|---|
//! | run work under a lock | [`Request::with`] |
//! | hold a lock beyond one block | `.await` the request, for a [`Guard`] |
//! | fill a cache once for a whole fleet | [`Request::single_flight`], with [`Request::fail_open`] |
//! | run a scheduled job on one host | [`Request::cooldown`] |
//! | elect a leader | [`Request::lead`] |
//! | let in readers, or several holders | [`Request::shared`], [`Request::slots`] |
//! | stop a stale holder's writes | [`Token`] |
//! | decide whether to retry | [`Error::is_retryable`], [`Error::retry_after`] |
//! | answer a readiness probe | [`Locks::health`] |
//! | test your own code with no server | [`MemoryStore`] |
//!
//! Only the authors of backends need the module [`store`].
//!
//! | feature | adds |
//! |---|---|
//! | `redis`, `zookeeper`, `mysql`, `postgres`, `sqlite` | that backend, as the module of the same name, and only its driver |
//! | `blocking` | the module `blocking`, for programs with no async runtime |
//! | `sqlx` | [`Token`] as a value in sqlx queries, and a conversion to `sqlx::Error`. Each SQL backend has it too |
//! | `metrics` | wait and hold times, counts and losses, through the `metrics` crate |

#[cfg(feature = "blocking")]
pub mod blocking;
mod connect;

pub use connect::{connect, connect_lazy};
// Backend authors find the trait in `store`, so it stays off the front page.
#[doc(inline)]
pub use lock_core::{
    ActiveCooldown, Config, Cooldown, Entry, Error, FailOpen, Finding, Follower, Form, Guard,
    Health, Held, Host, IntoConfig, InvalidToken, JobResult, Locks, Loss, MAX_NAME, MemoryStore,
    Mode, Owner, Queue, Request, Run, Safety, Term, Token, Try, Wait, store,
};
#[doc(hidden)]
pub use lock_core::{CloneableGuard, DistributedLock, doctest};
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
