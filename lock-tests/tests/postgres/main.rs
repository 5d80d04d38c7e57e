//! The PostgreSQL backend on real servers.
#![cfg(feature = "servers")]

mod access;
mod check;
mod client;
mod epoch;
mod fence;
mod manual;
mod snapshot;
mod stalls;
mod urls;
mod waking;

mod plain {
    use lock_tests::servers::Shared;
    use lock_tests::servers::postgres::{Single, single};

    static SETUP: Shared<Single> = Shared::new(|| {
        Box::pin(async {
            match std::env::var("FENCELOCK_TEST_POSTGRES_URL") {
                Ok(url) if !url.is_empty() => Single::existing(url),
                _ => single().await,
            }
        })
    });

    lock_tests::conformance!(SETUP.get().await);
}

mod pooled {
    use lock_tests::servers::Shared;
    use lock_tests::servers::postgres::{Single, pooled};

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(pooled()));

    lock_tests::conformance!(SETUP.get().await);
}

mod secured {
    use lock_tests::servers::Shared;
    use lock_tests::servers::postgres::{Single, secured};

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(secured()));

    lock_tests::conformance!(SETUP.get().await);
}
