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
fn losses_of_data(fault: &'static str, lease: Duration, faults: usize) -> Plan {
    Plan { lease, only: Some(fault), faults, grants: 200, ..plan(Lock::Strict) }
}

/// The default safety keeps every promise under `plan`, which gives each control two holders.
async fn survives(setup: &dyn Setup, plan: Plan, controls: &[Lock]) {
    assert_eq!(run(plan.clone(), setup).await.violations(), []);
    for &lock in controls {
        is_caught(setup, Plan { lock, faults: 2, ..plan.clone() }).await;
    }
}

/// Whether a loss of data shows as two holders is a race, so it gets several runs to do so.
async fn is_caught(setup: &dyn Setup, plan: Plan) {
    for attempt in 0..20 {
        let plan = Plan { seed: plan.seed.wrapping_add(attempt), ..plan.clone() };
        let violations = run(plan, setup).await.violations();
        if violations.iter().any(|violation| matches!(violation, Violation::Overlap(_))) {
            return;
        }
    }
    panic!("no two guards ever overlapped under {:?}", plan.lock);
}

mod redis {
    use lock_tests::servers::redis::{cluster, evicting, replicated, single};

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

    #[tokio::test]
    async fn empty_restart_is_survived() {
        let plan = losses_of_data("restart empty", 4 * LEASE, 2);
        survives(&single().await, plan, &[Lock::Relaxed, Lock::Bare]).await;
    }

    #[tokio::test]
    async fn flush_is_survived() {
        survives(&single().await, losses_of_data("flush", 2 * LEASE, 2), &[Lock::Relaxed]).await;
    }

    #[tokio::test]
    async fn deletion_of_any_keys_is_survived() {
        let plan = losses_of_data("delete some keys", 2 * LEASE, 6);
        survives(&single().await, plan, &[Lock::Relaxed]).await;
    }

    /// The cache also evicts between the faults. A long pause would seldom end before the next
    /// eviction of the ledger, so the lease is short.
    async fn survives_eviction(policy: &str, control: Lock) {
        survives(&evicting(policy).await, losses_of_data("evict", LEASE, 2), &[control]).await;
    }

    /// This policy spares the ledger, which protects even a client with `safety=relaxed`.
    #[tokio::test]
    async fn volatile_lru_eviction_is_survived() {
        survives_eviction("volatile-lru", Lock::Bare).await;
    }

    #[tokio::test]
    async fn allkeys_lru_eviction_is_survived() {
        survives_eviction("allkeys-lru", Lock::Relaxed).await;
    }

    #[tokio::test]
    async fn allkeys_random_eviction_is_survived() {
        survives_eviction("allkeys-random", Lock::Relaxed).await;
    }
}

mod postgres {
    use lock_tests::servers::postgres::{pooled, replicated};

    use super::*;

    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        keeps_its_promises(replicated().await).await;
    }

    #[tokio::test]
    async fn truncation_behind_a_pooler_is_survived() {
        let plan = losses_of_data("truncate", 2 * LEASE, 2);
        survives(&pooled().await, plan, &[Lock::Relaxed]).await;
    }
}

mod sqlite {
    #[tokio::test]
    async fn file_keeps_its_promises() {
        super::keeps_its_promises(lock_tests::servers::sqlite::single().await).await;
    }
}

mod zookeeper {
    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        super::keeps_its_promises(lock_tests::servers::zookeeper::replicated().await).await;
    }
}

mod mysql {
    use std::sync::Arc;

    use async_trait::async_trait;
    use lock_core::{Config, DistributedLock};
    use lock_tests::Harness;
    use lock_tests::servers::mysql::{Replicated, replicated};

    use super::*;

    #[tokio::test]
    async fn replicated_store_keeps_its_promises() {
        keeps_its_promises(replicated().await).await;
    }

    /// One test has both, since another pair of busy servers would starve the tests beside it.
    #[tokio::test]
    async fn truncation_and_a_restored_dump_are_survived() {
        let setup = replicated().await;
        survives(&setup, losses_of_data("truncate", 2 * LEASE, 2), &[Lock::Relaxed]).await;
        setup.primary().dump("locks").await;
        let plan = losses_of_data("restore an old dump", 2 * LEASE, 2);
        survives(&OldDump(setup), plan, &[Lock::Relaxed]).await;
    }

    /// Servers whose fault is to restore a dump from before the run.
    ///
    /// The set-up's own fault restores a dump that is seconds old. The claims in that one still
    /// keep everyone out, so no control would find two holders.
    struct OldDump(Replicated);

    #[async_trait]
    impl Harness for OldDump {
        fn url(&self) -> String {
            self.0.url()
        }

        fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
            self.0.open(config)
        }

        async fn stored(&self, config: &Config) -> usize {
            self.0.stored(config).await
        }
    }

    #[async_trait]
    impl Setup for OldDump {
        fn faults(&self) -> Vec<&'static str> {
            vec!["restore an old dump"]
        }

        async fn strike(&self, _fault: &str) {
            self.0.primary().restore("locks").await;
        }
    }
}
