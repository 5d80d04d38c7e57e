//! Distributed locks with fencing tokens on Redis, ZooKeeper and MySQL.
