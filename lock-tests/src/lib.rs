//! The conformance suite for fencelock backends.

mod harness;
mod memory;
#[cfg(feature = "servers")]
pub mod history;
#[cfg(feature = "servers")]
pub mod servers;
#[cfg(feature = "servers")]
pub mod worker;
pub mod suite;

pub use harness::Harness;
pub use memory::Memory;
