//! The conformance suite for fencelock backends.
//!
//! Depend on it with `default-features = false`, implement [`Harness`], and call [`conformance!`].
//! [`suite::cases`] says what each case checks.
//!
//! The feature `servers` is for fencelock's own repository, whose images it needs.

mod harness;
#[cfg(feature = "servers")]
pub mod history;
mod memory;
#[cfg(feature = "servers")]
pub mod servers;
pub mod suite;
#[cfg(feature = "servers")]
pub mod worker;

pub use harness::Harness;
pub use memory::Memory;
