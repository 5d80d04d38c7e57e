//! The history checker on real servers. `scripts/soak` runs these same tests for longer.
#![cfg(feature = "servers")]

use lock_tests::history::{History, Lock, Plan};
use lock_tests::servers::Setup;

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> Option<T> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

async fn run(lock: Lock, setup: &dyn Setup) -> History {
    let plan = Plan {
        worker: env!("CARGO_BIN_EXE_worker").into(),
        lock,
        seed: setting("FENCELOCK_TEST_SEED").unwrap_or_else(|| fastrand::u64(..)),
        grants: setting("FENCELOCK_TEST_GRANTS").unwrap_or(2000),
        faults: setting("FENCELOCK_TEST_FAULTS").unwrap_or(1),
    };
    // A set-up that cannot heal panics, and that failure needs its seed too.
    println!("{plan:?}");
    let history = plan.run(setup).await;
    println!("{history}");
    history
}

async fn keeps_its_promises(setup: impl Setup) {
    let history = run(Lock::Strict, &setup).await;
    assert!(history.violations().is_empty(), "the history above breaks a promise");
    assert_eq!(history.most_holders("pool"), 3, "the semaphore never filled");
    assert!(history.most_holders("pages") > 1, "readers never shared");
}

mod redis {
    use lock_tests::history::Violation;
    use lock_tests::servers::redis::{cluster, replicated, single};

    use super::*;

    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        keeps_its_promises(replicated().await).await;
    }

    #[tokio::test]
    async fn cluster_keeps_its_promises() {
        keeps_its_promises(cluster().await).await;
    }

    /// The control for the two that follow: the same faults, and the default safety.
    #[tokio::test]
    async fn single_server_keeps_its_promises() {
        keeps_its_promises(single().await).await;
    }

    #[tokio::test]
    async fn relaxed_safety_is_caught() {
        is_caught(Lock::Relaxed).await;
    }

    #[tokio::test]
    async fn bare_set_nx_is_caught() {
        is_caught(Lock::Bare).await;
    }

    /// Whether a loss of data shows as two holders is a race, so it gets several runs to do so.
    async fn is_caught(lock: Lock) {
        let setup = single().await;
        for _ in 0..10 {
            let violations = run(lock, &setup).await.violations();
            if violations.iter().any(|violation| matches!(violation, Violation::Overlap(_))) {
                return;
            }
        }
        panic!("no two guards ever overlapped");
    }
}

mod zookeeper {
    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        super::keeps_its_promises(lock_tests::servers::zookeeper::replicated().await).await;
    }
}

mod mysql {
    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        super::keeps_its_promises(lock_tests::servers::mysql::replicated().await).await;
    }
}
