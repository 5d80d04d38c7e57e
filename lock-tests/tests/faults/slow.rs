//! Stores that are far away, or that stall. The clients have the default lease.

use std::time::Duration;

use futures_util::future::join_all;
use lock_tests::servers::{Break, Setup, eventually};
use lock_tests::worker::JOB;
use tokio::time::{Instant, sleep, timeout};

use crate::stage::{DEFAULT_LEASE, Stage};

/// The delay in each direction of a link that goes halfway round the world and is congested.
const FAR: Duration = Duration::from_millis(300);

pub async fn slow_link_connects_and_takes_and_keeps_a_lock(setup: &dyn Setup) {
    let stage = Stage::new(setup, DEFAULT_LEASE).await;
    stage.proxy.delay(FAR);
    let client = stage.proxied("far").await;
    let guard = client.lock(JOB).await.unwrap();
    sleep(DEFAULT_LEASE).await;
    guard.check().unwrap();

    // The next renewal has to log in first, which here takes longer than a request may.
    stage.proxy.break_connections(Break::Reset);
    sleep(DEFAULT_LEASE).await;
    guard.check().unwrap();
    assert_eq!(stage.queue().await.holders[0].token, Some(guard.token()));
    guard.release().await.unwrap();
}

pub async fn load_of_held_locks_is_kept_over_a_slow_link(setup: &dyn Setup) {
    const LOCKS: usize = 10_000;
    let stage = Stage::new(setup, DEFAULT_LEASE).await;
    stage.proxy.delay(FAR);
    let client = stage.proxied("far").await;

    let take = |number| tokio::spawn(client.lock(format!("row-{number}")).into_future());
    let taken = join_all((0..LOCKS).map(take)).await;
    let guards: Vec<_> = taken.into_iter().map(|task| task.unwrap().unwrap()).collect();
    sleep(2 * DEFAULT_LEASE).await;
    let lost: Vec<_> = guards.iter().filter_map(|guard| guard.check().err()).collect();
    assert!(lost.is_empty(), "{} locks were lost. The first: {}", lost.len(), lost[0]);
    assert_eq!(stage.direct.list("row-").await.unwrap().len(), LOCKS);

    stage.proxy.heal();
    drop(guards);
    stage.until_nothing_is_stored().await;
}

/// The most connections that a client opens for queries and sweeps, by the store's page of the manual.
fn documented_connections(scheme: &str) -> usize {
    match scheme {
        "redis" => 1,
        "mysql" | "postgres" => 5,
        "zookeeper" => 1,
        _ => panic!("no figure for {scheme}"),
    }
}

pub async fn cancelled_inspections_of_a_stalled_store_open_few_connections(setup: &dyn Setup) {
    const STALL: Duration = Duration::from_secs(3);
    const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);
    let stage = Stage::new(setup, DEFAULT_LEASE).await;
    let client = stage.proxied("impatient").await;

    let (before, start) = (stage.proxy.accepted(), Instant::now());
    stage.proxy.hang();
    let inspect_impatiently = async |_| {
        while start.elapsed() < STALL {
            if let Ok(answer) = timeout(Duration::from_millis(20), client.inspect(JOB)).await {
                assert!(answer.is_err(), "a stalled store answered");
                sleep(Duration::from_millis(20)).await;
            }
        }
    };
    join_all((0..50).map(inspect_impatiently)).await;

    // A client replaces a connection on which a request has timed out. That happens once in this
    // stall, unless a busy machine has stretched it.
    let timeouts = start.elapsed().div_duration_f64(REQUEST_TIMEOUT) as usize;
    let opened = stage.proxy.accepted() - before;
    let allowed = timeouts * documented_connections(client.config().scheme());
    assert!(opened <= allowed, "it opened {opened} connections, and {allowed} are allowed");

    stage.proxy.heal();
    eventually("the client works again", || async { client.inspect(JOB).await.ok() }).await;
}
