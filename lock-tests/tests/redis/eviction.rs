//! A server that is also a cache, and evicts keys when its memory is full.

use lock_core::Run;
use lock_tests::Harness;
use lock_tests::servers::redis::{Server, Traffic, evicting, image};
use tokio::time::{Instant, sleep_until};

use crate::*;

#[tokio::test]
async fn holder_waiters_and_cooldown_survive_the_eviction_of_every_key_with_a_ttl() {
    let setup = evicting("volatile-lru").await;
    let (locks, rival) = (connect(&setup.url(), "").await, connect(&setup.url(), "").await);
    let job = || locks.lock("job").cooldown(LEASE * 100).run(|_| async { Ok::<_, Error>(()) });
    assert!(matches!(job().await.unwrap(), Run::Ran(())));
    let (alone, ahead) = (locks.lock("a").await.unwrap(), locks.lock("b").await.unwrap());
    let behind = tokio::spawn(rival.lock("b").into_future());
    waiters(&locks, "b", 1).await;
    let place = locks.inspect("b").await.unwrap().waiters[0].token;

    while setup.server.get::<bool>("EXISTS fencelock:stamp:job lock:a lock:b").await {
        setup.server.evict().await;
    }
    assert_eq!(rival.list("").await.unwrap().len(), 2);
    assert!(rival.try_lock("a").await.unwrap().is_none());
    assert!(!matches!(job().await.unwrap(), Run::Ran(())));
    outlives_its_lease(&alone).await;
    ahead.release().await.unwrap();
    assert_eq!(Some(soon(behind).await.unwrap().unwrap().token()), place);
    assert_eq!(faults(&locks).await, [""; 0]);
}

#[tokio::test]
async fn eviction_of_the_ledger_gives_no_second_holder_and_check_names_the_fix() {
    let setup = evicting("allkeys-lru").await;
    let old = cut_off_holder(setup.server.port(), "a", "").await;
    while setup.server.get::<bool>("EXISTS fencelock:ledger lock:a").await {
        setup.server.evict().await;
    }
    let locks = Locks::new(store(&setup.url(), ""));
    succeed(&locks, "a", &old.guard).await;
    let findings = locks.diagnose().await.unwrap();
    let fixes: Vec<_> = findings.iter().filter_map(|finding| finding.fix.as_ref()).collect();
    assert!(matches!(fixes[..], [fix] if fix.contains("volatile-lru")), "{findings:?}");
}

/// One client holds a lock for ten minutes, and another takes one each minute, on a cache whose
/// contents turn over about once a minute. It returns how many pauses and losses they met.
async fn ten_minutes_on_a_full_cache(policy: &str) -> usize {
    const MINUTE: Duration = Duration::from_secs(60);
    let server = Server::new(image(1), &format!("maxmemory 16mb\nmaxmemory-policy {policy}")).await;
    let _traffic = Traffic::start(&server, 200, MINUTE).await;
    let client = async || connect(&server.url(), "max_lease=10s").await;
    let (holder, idle) = tokio::join!(client(), client());
    let (mut guard, start) = (holder.lock("long").await.unwrap(), Instant::now());
    let (mut pauses, mut losses) = (0, 0);
    for minute in 1..=10 {
        sleep_until(start + MINUTE * minute).await;
        pauses += usize::from(!matches!(idle.try_lock("brief").await, Ok(Some(_))));
        if !guard.is_held() {
            (guard, losses) = (holder.lock("long").await.unwrap(), losses + 1);
        }
    }
    let evicted: f64 = server.info("evicted_keys").await.unwrap().parse().unwrap();
    let turnovers = evicted / server.get::<f64>("DBSIZE").await;
    let faults = faults(&idle).await;
    println!(
        "{policy}: {turnovers:.1} turnovers, {pauses} of 10 tries met a pause, the lock was lost \
         in {losses} of 10 minutes, and check reports {faults:?}"
    );
    assert!(pauses + losses == 0 || faults == ["eviction"]);
    pauses + losses
}

#[tokio::test]
#[ignore = "takes ten minutes; scripts/soak eviction runs it"]
async fn allkeys_lru_spares_the_ledger() {
    assert_eq!(ten_minutes_on_a_full_cache("allkeys-lru").await, 0);
}

#[tokio::test]
#[ignore = "takes ten minutes; scripts/soak eviction runs it"]
async fn allkeys_lfu_spares_the_ledger_or_is_reported() {
    ten_minutes_on_a_full_cache("allkeys-lfu").await;
}

#[tokio::test]
#[ignore = "takes ten minutes; scripts/soak eviction runs it"]
async fn allkeys_random_spares_the_ledger_or_is_reported() {
    ten_minutes_on_a_full_cache("allkeys-random").await;
}
