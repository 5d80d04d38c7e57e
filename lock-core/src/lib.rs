//! The lock trait, policy and in-memory store behind fencelock.
//!
//! Applications use the `fencelock` crate, which has all of this and the backends. A backend
//! implements [`DistributedLock`], with the types in [`store`].

mod claim;
mod claim_handle;
mod client;
mod clock;
mod config;
mod error;
mod finding;
mod flight;
mod grant;
mod guard;
mod health;
mod held;
mod keeper;
mod locks;
mod memory;
mod offset;
mod plan;
mod query;
mod queue;
mod recipes;
mod reentry;
mod request;
mod runtime;
pub mod store;
mod takeover;
mod telemetry;
mod time_limit;
mod token;
mod weak_map;

pub use claim::{MAX_NAME, Mode};
pub use config::{Config, Host, IntoConfig, Safety};
pub use error::{Error, Loss};
pub use finding::Finding;
pub use guard::{CloneableGuard, Guard};
pub use health::Health;
pub use held::Held;
pub use locks::Locks;
pub use memory::MemoryStore;
pub use queue::{Entry, Queue};
pub use recipes::{ActiveCooldown, Cooldown, FailOpen, Follower, JobResult, Owner, Run, Term};
pub use request::{Form, Request, Try, Wait};
pub use store::DistributedLock;
pub use token::{InvalidToken, Token};

/// Runs a doc example against a store in memory.
#[doc(hidden)]
#[expect(clippy::unwrap_used, reason = "this is how an example fails")]
pub fn doctest(example: impl AsyncFnOnce(Locks) -> Result<(), Box<dyn std::error::Error>>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(example(Locks::new(MemoryStore::new()))).unwrap();
}
