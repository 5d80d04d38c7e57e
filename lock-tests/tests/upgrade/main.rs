//! The last release and the current code share a store, as they do during a rolling upgrade.
//!
//! `scripts/test upgrade` builds the release and runs these tests.
#![cfg(feature = "servers")]

mod cases;
mod clients;

macro_rules! on {
    ($backend:ident) => {
        mod $backend {
            use std::sync::Arc;

            use lock_tests::servers::{PATIENCE, Setup, Shared, $backend::single};

            async fn start() -> Arc<dyn Setup> {
                Arc::new(single().await)
            }

            static SERVER: Shared<Arc<dyn Setup>> = Shared::new(|| Box::pin(start()));

            on!(@cases
                lock_passes_back_and_forth_in_order_with_rising_tokens,
                tokens_rise_across_versions_without_contention,
                readers_share_across_versions_and_exclude_writers,
                slots_are_counted_across_versions,
                cooldown_holds_across_versions,
                offset_of_the_last_release_is_honoured,
                offset_of_the_current_code_is_honoured,
            );

            /// It strikes the server, so it needs one of its own.
            #[tokio::test]
            #[ignore = "run `scripts/test upgrade`, which builds the last release"]
            async fn mixed_fleet_keeps_its_promises_through_faults() {
                crate::cases::mixed_fleet_keeps_its_promises(&*start().await).await;
            }
        }
    };
    (@cases $($case:ident,)*) => {
        $(#[tokio::test]
        #[ignore = "run `scripts/test upgrade`, which builds the last release"]
        async fn $case() {
            let server = SERVER.get().await;
            let store = crate::clients::Store::new(&server.url()).await;
            let case = tokio::time::timeout(PATIENCE, crate::cases::$case(&store));
            case.await.expect("the case ends");
        })*
    };
}

on!(redis);
on!(zookeeper);
on!(mysql);
