//! The conformance suite for fencelock backends.

mod harness;

pub use harness::Harness;
