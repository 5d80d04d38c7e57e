//! The MySQL backend on real servers.
#![cfg(feature = "servers")]

/// Makes each `async fn(Database)` a test on MySQL and one on MariaDB.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        on_both!(@ mysql, MySql, $($case),*);
        on_both!(@ mariadb, MariaDb, $($case),*);
    };
    (@ $module:ident, $flavor:ident, $($case:ident),*) => {
        mod $module {
            $(#[tokio::test]
            async fn $case() {
                let flavor = lock_tests::servers::mysql::Flavor::$flavor;
                super::$case(crate::client::Database::new(flavor).await).await;
            })*
        }
    };
}

mod access;
mod client;
mod connections;
mod epoch;
mod fence;
mod format;
mod polling;
mod proxy;
mod recovery;
mod rows;
mod settings;

mod plain {
    use lock_tests::servers::Shared;
    use lock_tests::servers::mysql::{Single, single};

    static SETUP: Shared<Single> = Shared::new(|| {
        Box::pin(async {
            match std::env::var("FENCELOCK_TEST_MYSQL_URL") {
                Ok(url) if !url.is_empty() => Single::existing(url),
                _ => single().await,
            }
        })
    });

    lock_tests::conformance!(SETUP.get().await);
}

mod secured {
    use lock_tests::servers::Shared;
    use lock_tests::servers::mysql::{Single, secured};

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(secured()));

    lock_tests::conformance!(SETUP.get().await);
}

mod promoted {
    use lock_tests::servers::mysql::{Replicated, replicated};
    use lock_tests::servers::{Setup, Shared};

    static SETUP: Shared<Replicated> = Shared::new(|| {
        Box::pin(async {
            let pair = replicated().await;
            pair.strike("failover").await;
            pair
        })
    });

    lock_tests::conformance!(SETUP.get().await);
}
