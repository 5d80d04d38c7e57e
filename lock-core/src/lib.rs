//! The lock trait, policy and in-memory store behind fencelock.

mod claim;
mod clock;
mod config;
mod error;
mod inspection;
pub mod store;
mod token;

pub use claim::{MAX_NAME, Mode};
pub use config::{Config, Host, IntoConfig, Safety};
pub use error::{Error, Loss};
pub use inspection::{Entry, Finding, Queue};
pub use store::DistributedLock;
pub use token::{InvalidToken, Token};
