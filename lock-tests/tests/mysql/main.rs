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
mod fence;
mod polling;
mod recovery;
mod rows;
mod settings;
