//! The history checker on real servers. `scripts/soak` runs these same tests for longer.
#![cfg(feature = "servers")]

use lock_tests::history::{History, Lock, Plan};
use lock_tests::servers::{LEASE, Setup};

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> Option<T> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

fn plan(lock: Lock) -> Plan {
    Plan {
        programs: vec![env!("CARGO_BIN_EXE_worker").into()],
        lock,
        lease: LEASE,
        only: None,
        seed: setting("FENCELOCK_TEST_SEED").unwrap_or_else(|| fastrand::u64(..)),
        grants: setting("FENCELOCK_TEST_GRANTS").unwrap_or(2000),
        faults: setting("FENCELOCK_TEST_FAULTS").unwrap_or(1),
    }
}

async fn run(plan: Plan, setup: &dyn Setup) -> History {
    // A set-up that cannot heal panics, and that failure needs its seed too.
    println!("{plan:?}");
    let history = plan.run(setup).await;
    println!("{history}");
    history
}

async fn keeps_its_promises(setup: impl Setup) {
    let history = run(plan(Lock::Strict), &setup).await;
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

    #[tokio::test]
    async fn single_server_keeps_its_promises() {
        keeps_its_promises(single().await).await;
    }

    #[tokio::test]
    async fn dead_worker_is_reported_with_its_status_and_its_errors() {
        // The shell finds no script with the name of the workers' job, and says so.
        let plan = Plan { programs: vec!["sh".into()], ..plan(Lock::Strict) };
        let violations = plan.run(&single().await).await.violations();
        let Violation::Died(ending) = &violations[0] else { panic!("{violations:?}") };
        assert!(ending.status().code().is_some_and(|code| code != 0), "{ending}");
        assert!(ending.errors.contains("contend"), "{ending}");
    }

    /// A second holder shows only if the server is back while the first still trusts its lock. The
    /// long lease leaves time for that on a busy machine.
    fn losses_of_data(lock: Lock) -> Plan {
        Plan { lease: 4 * LEASE, only: Some("restart empty"), faults: 2, grants: 500, ..plan(lock) }
    }

    /// The control for the two that follow.
    #[tokio::test]
    async fn strict_safety_survives_losses_of_data() {
        assert_eq!(run(losses_of_data(Lock::Strict), &single().await).await.violations(), []);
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
            let violations = run(losses_of_data(lock), &setup).await.violations();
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
