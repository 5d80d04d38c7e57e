//! The ZooKeeper backend of fencelock.
