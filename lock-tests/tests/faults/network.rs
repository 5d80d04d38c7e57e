//! Clients behind a proxy that misbehaves.

use std::time::Duration;

use fencelock::{Error, Guard, Locks};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use lock_tests::servers::{Break, LEASE, Proxy, Setup, eventually};
use lock_tests::worker::{JOB, now};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::stage::{LONG_LEASE, Stage};

/// A `lock` in a task of its own.
fn waiter(locks: &Locks) -> JoinHandle<Guard> {
    let locks = locks.clone();
    tokio::spawn(async move { locks.lock(JOB).await.unwrap() })
}

/// A `lock` that is made again if the store is unavailable for too long.
async fn lock_in_the_end(locks: &Locks) -> Guard {
    loop {
        match locks.lock(JOB).await {
            Err(Error::Unavailable { .. }) => {}
            result => return result.unwrap(),
        }
    }
}

/// Loses each reply of a `lock` and its `release` in turn, until there is no further one.
async fn lose_each_reply(stage: &Stage<'_>, then: Break) {
    for skip in 0.. {
        let client = stage.proxied("client").await;
        stage.proxy.lose_reply(skip, then);
        let guard = lock_in_the_end(&client).await;
        let holders = stage.queue().await.holders;
        if guard.is_held() {
            assert_eq!(
                holders.iter().map(|holder| holder.token).collect::<Vec<_>>(),
                [Some(guard.token())]
            );
        }
        let released = guard.release().await;
        // A connection that goes silent may take the lease with it.
        assert!(released.is_ok() || then == Break::BlackHole, "reply {skip}: {released:?}");
        let was_the_last = stage.proxy.awaits_reply();
        stage.proxy.heal();
        stage.until_nothing_is_stored().await;
        if was_the_last {
            return assert!(skip >= 2, "a lock and a release had only {skip} replies");
        }
    }
}

pub async fn lost_reply_leaves_one_claim(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    // A caller that waited behind itself would do so for a lease, in plain sight.
    let second_claim = async {
        loop {
            let queue = stage.queue().await;
            if queue.holders.len() + queue.waiters.len() > 1 {
                return queue;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = lose_each_reply(&stage, Break::Reset) => {}
        queue = second_claim => panic!("one call made two claims: {queue:?}"),
    }
}

pub async fn reply_lost_in_silence_delays_only(setup: &dyn Setup) {
    lose_each_reply(&Stage::new(setup, LEASE).await, Break::BlackHole).await;
}

pub async fn hung_holder_is_told_before_the_next_grant(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let client = stage.proxied("holder").await;
    let old = client.lock(JOB).await.unwrap();
    let next = waiter(&stage.direct);
    stage.until_waiting(1).await;
    stage.proxy.hang();
    let told = async {
        old.lost().await;
        now()
    };
    let granted = async { (next.await.unwrap(), now(), old.is_held()) };
    let (told, (new, granted, overlap)) = tokio::join!(told, granted);
    assert!(told < granted && !overlap, "the next grant came before lost()");
    assert!(new.token() > old.token());

    // The renewals that were held back arrive now, and must revive nothing.
    stage.proxy.heal();
    assert!(matches!(old.release().await, Err(Error::Lost { .. })));
    let token = new.token();
    new.release().await.unwrap();
    assert!(lock_in_the_end(&client).await.token() > token);
}

pub async fn client_leaves_connections_that_hang_for_ever(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let client = stage.proxied("client").await;
    let holder = stage.direct.lock(JOB).await.unwrap();
    let hang_and_hand_on = async {
        stage.until_waiting(1).await;
        stage.proxy.break_connections(Break::BlackHole);
        holder.release().await.unwrap();
    };
    let (guard, ()) = tokio::join!(lock_in_the_end(&client), hang_and_hand_on);
    drop(guard);
    // Only a client that has replaced the connection of its renewals can hold this long.
    let guard = lock_in_the_end(&client).await;
    assert!(timeout(2 * LEASE, guard.lost()).await.is_err());
    guard.release().await.unwrap();
}

pub async fn slow_network_loses_no_lock(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let client = stage.proxied("client").await;
    stage.proxy.delay(Duration::from_millis(50));
    let guard = client.lock(JOB).await.unwrap();
    assert!(timeout(LONG_LEASE, guard.lost()).await.is_err());
    guard.release().await.unwrap();
}

async fn down_is_not_busy(setup: &dyn Setup, take_down: fn(&Proxy)) {
    let stage = Stage::new(setup, LEASE).await;
    let client = stage.proxied("client").await;
    let holder = stage.direct.lock(JOB).await.unwrap();
    assert!(client.try_lock(JOB).await.unwrap().is_none());

    take_down(&stage.proxy);
    let (busy, free, bounded, unbounded) = tokio::join!(
        async { client.try_lock(JOB).await.err() },
        async { client.try_lock("free").await.err() },
        async { client.lock(JOB).timeout(LEASE / 2).await.err() },
        async { client.lock(JOB).await.err() },
    );
    for error in [busy, free, bounded, unbounded] {
        assert!(matches!(error, Some(Error::Unavailable { .. })), "{error:?}");
    }

    stage.proxy.heal();
    holder.release().await.unwrap();
    lock_in_the_end(&client).await.release().await.unwrap();
    stage.until_nothing_is_stored().await;
}

pub async fn store_that_refuses_is_an_error_and_not_busy(setup: &dyn Setup) {
    down_is_not_busy(setup, Proxy::refuse).await;
}

pub async fn store_that_hangs_is_an_error_and_not_busy(setup: &dyn Setup) {
    down_is_not_busy(setup, Proxy::hang).await;
}

pub async fn ready_replaces_a_closed_connection_and_health_sees_a_silent_store(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let locks = stage.proxied("idle").await;
    for pause in [0, 0, 200] {
        stage.proxy.break_connections(Break::Reset);
        sleep(Duration::from_millis(pause)).await;
        locks.ready().await.unwrap();
    }
    stage.proxy.hang();
    assert!(matches!(locks.health().await, fencelock::Health::Down(Error::Unavailable { .. })));
}

pub async fn lock_passes_inside_a_client_without_the_store(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let locks = stage.proxied("both").await;
    let mut guard = locks.lock(JOB).await.unwrap();
    let waiters = [waiter(&locks), waiter(&locks), waiter(&locks)];
    stage.until_waiting(3).await;
    // The client has the answers to its joins once a later request for the name has its own.
    assert!(locks.try_lock(JOB).await.unwrap().is_none());
    stage.proxy.refuse();
    let mut waiters = FuturesUnordered::from_iter(waiters);
    let first = guard.token();
    drop(guard);
    guard = waiters.next().await.unwrap().unwrap();
    assert!(guard.token() > first && stage.queue().await.holders[0].token == Some(first));
    stage.proxy.heal();
    assert!(timeout(LONG_LEASE, guard.lost()).await.is_err(), "the lock was lost");
    assert_eq!(stage.queue().await.holders[0].token, Some(guard.token()));
}

async fn short_outage_loses_nothing(setup: &dyn Setup, take_down: fn(&Proxy)) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let mut guard = stage.proxied("holder").await.lock(JOB).await.unwrap();
    // The last of them has no outage, and would pass any that lost its place.
    let clients =
        [stage.proxied("first").await, stage.proxied("second").await, stage.direct.clone()];
    let mut waiters = Vec::new();
    for client in &clients {
        waiters.push(waiter(client));
        stage.until_waiting(waiters.len()).await;
    }

    // They begin two and a half renewals apart, so at least one of them meets a renewal.
    for _ in 0..2 {
        take_down(&stage.proxy);
        sleep(LONG_LEASE.mul_f64(0.3)).await;
        stage.proxy.heal();
        assert!(
            timeout(LONG_LEASE.mul_f64(0.53), guard.lost()).await.is_err(),
            "the lock was lost"
        );
    }
    let labels: Vec<String> =
        stage.queue().await.waiters.into_iter().map(|waiter| waiter.label).collect();
    assert_eq!(labels[..2], ["first", "second"]);
    for waiter in waiters {
        guard.release().await.unwrap();
        guard = waiter.await.unwrap();
    }
}

pub async fn short_refusal_loses_no_lock_and_no_place(setup: &dyn Setup) {
    short_outage_loses_nothing(setup, Proxy::refuse).await;
}

pub async fn short_hang_loses_no_lock_and_no_place(setup: &dyn Setup) {
    short_outage_loses_nothing(setup, Proxy::hang).await;
}

pub async fn load_of_waiters_needs_no_connection_each(setup: &dyn Setup) {
    const WAITERS: usize = 10_000;
    let stage = Stage::new(setup, LONG_LEASE).await;
    let client = stage.proxied("crowd").await;
    let holder = stage.direct.lock(JOB).await.unwrap();
    let waiters: Vec<_> = (0..WAITERS).map(|_| waiter(&client)).collect();
    stage.until_waiting(WAITERS).await;

    holder.release().await.unwrap();
    let granted = || waiters.iter().filter(|waiter| waiter.is_finished()).count();
    eventually("a waiter is granted", || async { (granted() > 0).then_some(()) }).await;
    stage.until_waiting(WAITERS - 1).await;
    assert_eq!(granted(), 1);
    assert!(stage.proxy.accepted() <= 20, "it opened {} connections", stage.proxy.accepted());

    waiters.iter().for_each(JoinHandle::abort);
    join_all(waiters).await;
    stage.until_nothing_is_stored().await;
}

/// It restarts the server, so it needs one of its own.
pub async fn outlive_a_restart(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let (holder, client) = (stage.proxied("holder").await, stage.proxied("waiter").await);
    let old = holder.lock(JOB).await.unwrap();
    let old_token = old.token();
    let restart = async {
        stage.until_waiting(1).await;
        setup.strike("restart").await;
    };
    let next = async {
        let new = lock_in_the_end(&client).await;
        assert!(!old.is_held(), "two guards are held");
        new
    };
    // The holder may well outlive the restart, so it is closed afterwards.
    let (new, ()) = tokio::join!(next, async {
        restart.await;
        holder.close().await.ok();
    });
    assert!(new.token() > old_token);
    drop((old, new));
    stage.until_nothing_is_stored().await;
}
