//! What people take a lock for, each written once on the queue of claims.

mod cooldown;
mod leader;
mod owner;
mod right_to_load;
mod single_flight;
mod stamps;

pub use cooldown::{Cooldown, JobResult, Run};
pub use leader::{Follower, Term};
pub use owner::Owner;
pub use single_flight::FailOpen;
pub use stamps::ActiveCooldown;
