//! The SQLite backend on real files. None of this needs Docker.
#![cfg(feature = "servers")]

mod client;
mod deletion;
#[path = "../faults/fleet.rs"]
mod fleet;
mod format;
mod input;
mod long_queues;
mod sharing;

mod plain {
    use lock_tests::servers::Shared;
    use lock_tests::servers::sqlite::{Single, single};

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(single()));

    lock_tests::conformance!(SETUP.get().await);
}
