//! Broken connections, lost sessions and failing servers.

use std::time::Duration;

use lock_core::Loss;
use lock_core::store::Moment;
use lock_tests::servers::{Break, Proxy, Setup};

use super::*;

/// Returns once the guard has been renewed for a whole lease more.
async fn outlast_lease(guard: &Guard, locks: &Locks) {
    let later = guard.valid_until() + locks.config().lease();
    let probe = || async {
        assert!(guard.is_held());
        (guard.valid_until() > later).then_some(())
    };
    eventually("the guard is renewed", probe).await;
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_leaves_no_orphan() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&zookeeper.url(), 100);
    let store = zookeeper.open(config(&through(&url, proxy.port())));
    let (kept, unsure) = (claim("kept", Mode::Exclusive), claim("unsure", Mode::Exclusive));
    let before = token(&store.apply(&[Op::Join(kept.clone())]).await[0]);
    for is_retried in [false, true] {
        proxy.lose_reply(0, Break::Reset);
        let answer = store.apply(&[Op::Join(unsure.clone())]).await.remove(0);
        assert!(matches!(answer, Err(StoreError::Unavailable(_))), "{answer:?}");
        if is_retried {
            token(&store.apply(&[Op::Join(unsure.clone())]).await[0]);
        }
        assert_eq!(token(&store.renew(std::slice::from_ref(&kept)).await[0]), before);
        assert_eq!(zookeeper.stored(&config(&url)).await, if is_retried { 4 } else { 2 });
    }
}

#[tokio::test]
async fn a_batch_that_is_dropped_half_way_leaves_no_orphan() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 100));
    let store = zookeeper.open(config.clone());
    store.connect().await.unwrap();
    let ops = [Op::Join(claim("job", Mode::Exclusive))];
    let mut batch = store.apply(&ops);
    assert!(futures_util::FutureExt::now_or_never(&mut batch).is_none());
    let made = || async { (zookeeper.stored(&config).await == 2).then_some(()) };
    eventually("the node is made", made).await;
    drop(batch);
    assert_eq!(store.inspect("job").await.unwrap().holders, []);
    assert_eq!(zookeeper.stored(&config).await, 0);
}

#[tokio::test]
async fn after_its_session_expires_a_client_loses_its_guards_and_works_on() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&zookeeper.url(), 4);
    let cut = connect(&through(&url, proxy.port())).await.unwrap();
    let old = cut.lock("job").await.unwrap();
    proxy.refuse();
    let new = connect(&url).await.unwrap().lock("job").await.unwrap();
    assert!(!old.is_held() && new.token() > old.token());
    proxy.heal();
    assert!(matches!(old.release().await, Err(Error::Lost { .. })));
    let waiter = queue_up(&cut, "job").await;
    let token = new.token();
    new.release().await.unwrap();
    assert!(granted(waiter).await.token() > token);
}

#[tokio::test]
async fn a_call_of_many_round_trips_finishes_on_a_slow_link() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&format!("{}/a/b/c", zookeeper.url()), 10);
    proxy.delay(Duration::from_millis(300));
    let slow = connect(&through(&url, proxy.port())).await.unwrap();
    let _reader = connect(&url).await.unwrap().lock("page").shared().await.unwrap();
    let readers = (0..4).map(|_| slow.try_lock("page").shared().into_future());
    let readers = futures_util::future::try_join_all(readers).await.unwrap();
    assert!(readers.iter().all(Option::is_some));
    assert_eq!(slow.inspect("page").await.unwrap().holders.len(), 5);
}

#[tokio::test]
async fn parents_that_are_removed_between_two_steps_are_made_again() {
    let zookeeper = SINGLE.get().await;
    let url = fresh(&zookeeper.url(), 100);
    let (store, client) = (zookeeper.open(config(&url)), zookeeper.client().await);
    let [old, waiting, new] = [(); 3].map(|()| claim("job", Mode::Exclusive));
    let before = token(&join_all(&store, &[old.clone(), waiting.clone()]).await[0]);
    let mut parent = path(&url, "job");
    for child in client.list_children(&parent).await.unwrap() {
        client.delete(&format!("{parent}/{child}"), None).await.unwrap();
    }
    while let Some(slash) = parent.rfind('/') {
        // The server may have swept the container first.
        assert!(matches!(
            client.delete(&parent, None).await,
            Ok(()) | Err(zookeeper_client::Error::NoNode)
        ));
        parent.truncate(slash);
    }
    one(&store, Op::Join(new.clone())).await;
    assert_eq!(store.renew(&[old, waiting]).await, [Ok(State::Gone), Ok(State::Gone)]);
    assert!(token(&store.apply(&[Op::Check(new)]).await[0]) > before);
}

#[tokio::test]
async fn deadlines_follow_the_session_timeout_that_the_server_gives() {
    let zookeeper = zookeeper::single_with("minSessionTimeout=3000\nmaxSessionTimeout=4000").await;
    for (asked, given, limit) in [(60, 4, "maxSessionTimeout"), (1, 3, "minSessionTimeout")] {
        let store = zookeeper.open(config(&fresh(&zookeeper.url(), asked)));
        let (given, start) = (Duration::from_secs(given), Moment::now());
        let state = one(&store, Op::Join(claim("job", Mode::Exclusive))).await;
        let State::Held { until, .. } = state else { panic!("{state:?}") };
        assert!(start + given <= until && until <= Moment::now() + given);
        let findings = store.diagnose().await.unwrap();
        let lease = findings.iter().find(|finding| finding.topic == "lease").unwrap();
        assert!(lease.fix.as_ref().unwrap().contains(limit), "{lease:?}");
    }

    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&zookeeper.url(), 60);
    let old = connect(&through(&url, proxy.port())).await.unwrap().lock("job").await.unwrap();
    let waiter = queue_up(&connect(&url).await.unwrap(), "job").await;
    proxy.hang();
    let _new = granted(waiter).await;
    assert!(!old.is_held());
}

#[tokio::test]
async fn guards_and_places_are_kept_when_the_leader_or_the_clients_server_dies() {
    let zookeeper = zookeeper::replicated().await;
    let url = fresh(&zookeeper.url(), 15);
    let (holder, others) = (connect(&url).await.unwrap(), connect(&url).await.unwrap());
    let guard = holder.lock("job").await.unwrap();
    let waiters = [queue_up(&others, "job").await, queue_up(&holder, "job").await];
    let places = holder.inspect("job").await.unwrap().waiters;
    // Each server dies once, the leader first, and the rest go on without it.
    let leader = zookeeper.serving().await;
    for dead in [leader, (leader + 1) % 3, (leader + 2) % 3] {
        zookeeper.server(dead).kill().await;
        holder.lock("other").await.unwrap().release().await.unwrap();
        zookeeper.server(dead).start().await;
        zookeeper.serving().await;
    }
    outlast_lease(&guard, &holder).await;
    assert_eq!(holder.inspect("job").await.unwrap().waiters, places);
    guard.release().await.unwrap();
    for (waiter, place) in waiters.into_iter().zip(places) {
        assert_eq!(Some(granted(waiter).await.token()), place.token);
    }
}

#[tokio::test]
async fn a_guard_is_lost_in_time_on_a_server_that_is_cut_off_but_still_answers() {
    let zookeeper = zookeeper::replicated().await;
    let leader = zookeeper.serving().await;
    let (follower, url) = ((leader + 1) % 3, fresh(&zookeeper.url(), 3));
    let port = zookeeper.server(follower).port();
    let holder = connect(&through(&url, port)).await.unwrap();
    let old = holder.lock("job").await.unwrap();
    outlast_lease(&old, &holder).await;
    let other = connect(&through(&url, zookeeper.server(leader).port())).await.unwrap();
    let waiter = queue_up(&other, "job").await;
    let connector = zookeeper_client::Client::connector().with_session_timeout(PATIENCE);
    let reader = connector.connect(&format!("127.0.0.1:{port}")).await.unwrap();

    zookeeper.cut_off(follower);
    let new = granted(waiter).await;
    assert!(!old.is_held() && new.token() > old.token());
    let parent = format!("/teams/a{}", path(&url, "job"));
    assert_eq!(reader.list_children(&parent).await.unwrap().len(), 2, "it still shows both");
    zookeeper.heal();
    assert!(matches!(old.release().await, Err(Error::Lost { cause: Loss::Expired, .. })));
    new.release().await.unwrap();
}

#[tokio::test]
async fn a_client_that_sees_the_data_lost_waits_out_the_holders_unless_relaxed() {
    let zookeeper = zookeeper::single().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&zookeeper.url(), 15);
    let old = connect(&through(&url, proxy.port())).await.unwrap().lock("job").await.unwrap();
    let (strict, relaxed) =
        (zookeeper.open(config(&url)), connect(&format!("{url}&safety=relaxed")).await.unwrap());
    let waiter = queue_up(&Locks::from(strict.clone()), "job").await;
    proxy.hang();
    zookeeper.server(0).replace().await;
    relaxed.lock("other").await.unwrap().release().await.unwrap();
    let reached = || async { strict.inspect("job").await.ok() };
    eventually("the client has a new session", reached).await;
    assert!(matches!(strict.connect().await, Err(StoreError::Paused(_))));
    let _new = granted(waiter).await;
    assert!(!old.is_held());
}

#[tokio::test]
async fn lost_data_is_seen_though_the_new_sessions_first_connection_breaks() {
    let zookeeper = zookeeper::single().await;
    let mut clients = Vec::new();
    // The first reply ends the old session, and the second opens the new one.
    for skip in 1..=4 {
        let proxy = Proxy::start(zookeeper.server(0).port()).await;
        let store = zookeeper.open(config(&through(&fresh(&zookeeper.url(), 100), proxy.port())));
        eventually("the client has a session", || async { store.connect().await.ok() }).await;
        proxy.refuse();
        clients.push((skip, proxy, store));
    }
    zookeeper.server(0).replace().await;
    zookeeper.serving().await;
    for (skip, proxy, store) in clients {
        proxy.heal();
        proxy.lose_reply(skip, Break::Reset);
        let reached = || async { store.inspect("job").await.ok() };
        eventually("the client has a new session", reached).await;
        assert!(!proxy.awaits_reply());
        assert!(matches!(store.connect().await, Err(StoreError::Paused(_))), "{skip}");
    }
}

#[tokio::test]
async fn a_client_pauses_after_a_restored_snapshot_but_not_after_a_restart() {
    let zookeeper = zookeeper::single().await;
    let (server, url) = (zookeeper.server(0), fresh(&zookeeper.url(), 16));
    let store = zookeeper.open(config(&url));
    let [kept, lost] = ["kept", "lost"].map(|name| claim(name, Mode::Exclusive));
    let lock_and_restart = async |claim: &Claim, before_restart: &str| {
        one(&store, Op::Join(claim.clone())).await;
        // The client sees `/locks` in its heartbeats, of which it sends 16 in a lease.
        tokio::time::sleep(store.config().lease() / 8).await;
        server.exec(["sh", "-c", before_restart]).await;
        zookeeper.strike("restart").await;
        eventually("the client is back", || async { store.inspect("any").await.ok() }).await;
        store.connect().await
    };
    assert_eq!(lock_and_restart(&kept, "true").await, Ok(()));
    server.exec(["cp", "-a", "/data/version-2", "/data/backup"]).await;
    // The restore brings this claim back, and the client deletes it as soon as it reconnects.
    one(&store, Op::Withdraw(kept)).await;
    let restore = "rm -r /data/version-2 && mv /data/backup /data/version-2";
    assert!(matches!(lock_and_restart(&lost, restore).await, Err(StoreError::Paused(_))));
}
