//! Distributed locks with fencing tokens on Redis, ZooKeeper and MySQL.

mod connect;

pub use connect::{connect, connect_lazy, open};
pub use lock_core::*;
