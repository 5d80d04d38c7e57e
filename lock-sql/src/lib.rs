//! What fencelock's MySQL and PostgreSQL backends share. It links no driver.
//!
//! Applications use the `fencelock` crate, and have no need of this one.

mod address;
pub mod encoding;
mod fence;
pub mod findings;
pub mod pool;
pub mod stripes;
pub mod tls;

pub use address::config_for;
