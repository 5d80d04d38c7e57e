//! The conformance suite for fencelock backends.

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
