//! The history checker on real servers. `scripts/soak` runs these same tests for longer.
#![cfg(feature = "servers")]

use std::time::Duration;

use lock_tests::history::{History, Lock, Plan, Violation};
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
        except: &[],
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

/// Only this loss of data strikes. A second holder shows only while the first still trusts its
/// lock, so the lease must outlast the fault even on a busy machine.
fn losses_of_data(fault: &'static str, lease: Duration, lock: Lock) -> Plan {
    Plan { lease, only: Some(fault), faults: 2, grants: 500, ..plan(lock) }
}

/// Whether a loss of data shows as two holders is a race, so it gets several runs to do so.
async fn is_caught(plan: impl Fn() -> Plan, setup: &dyn Setup) {
    for _ in 0..10 {
        let violations = run(plan(), setup).await.violations();
        if violations.iter().any(|violation| matches!(violation, Violation::Overlap(_))) {
            return;
        }
    }
    panic!("no two guards ever overlapped");
}

mod redis {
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

    fn empty_restarts(lock: Lock) -> Plan {
        losses_of_data("restart empty", 4 * LEASE, lock)
    }

    #[tokio::test]
    async fn empty_restart_is_survived() {
        assert_eq!(run(empty_restarts(Lock::Strict), &single().await).await.violations(), []);
    }

    #[tokio::test]
    async fn empty_restart_catches_relaxed_safety() {
        is_caught(|| empty_restarts(Lock::Relaxed), &single().await).await;
    }

    #[tokio::test]
    async fn empty_restart_catches_a_bare_set_nx() {
        is_caught(|| empty_restarts(Lock::Bare), &single().await).await;
    }
}

mod zookeeper {
    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        super::keeps_its_promises(lock_tests::servers::zookeeper::replicated().await).await;
    }
}

mod mysql {
    use lock_tests::servers::mysql::replicated;

    use super::*;

    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        keeps_its_promises(replicated().await).await;
    }
}
