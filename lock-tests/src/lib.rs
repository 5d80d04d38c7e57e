//! The conformance suite for fencelock backends.

mod harness;
#[cfg(feature = "servers")]
pub mod history;
#[cfg(feature = "servers")]
pub mod servers;
#[cfg(feature = "servers")]
pub mod worker;

pub use harness::Harness;
