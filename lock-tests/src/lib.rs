//! The conformance suite for fencelock backends.

mod harness;
#[cfg(feature = "servers")]
pub mod servers;

pub use harness::Harness;
