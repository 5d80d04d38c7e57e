//! What people take a lock for, each written once on the queue of claims.

mod cooldown;
mod leader;
mod owner;
mod single_flight;

pub use cooldown::{Cooldown, Run};
pub use leader::{Follower, Term};
pub use owner::Owner;
