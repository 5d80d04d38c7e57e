//! How many connections a client needs, and what it does when it can get no other.

use futures_util::future::join_all;
use lock_tests::servers::Break;
use lock_tests::servers::redis::{Server, image};
use redis::aio::MultiplexedConnection;
use tokio::net::TcpListener;

use crate::*;

/// Long enough for a renewal to time out and be sent again, also on a busy machine.
const LONG: &str = "max_lease=6s&safety=relaxed";

fn through(proxy: &Proxy) -> String {
    format!("redis://127.0.0.1:{}", proxy.port())
}

async fn set_maxclients(admin: &mut MultiplexedConnection, limit: u32) {
    redis::cmd("CONFIG").arg("SET").arg("maxclients").arg(limit).exec_async(admin).await.unwrap();
}

async fn until_reconnecting(proxy: &Proxy) {
    eventually("the client logs in again", || async { (proxy.accepted() > 1).then_some(()) }).await;
}

#[tokio::test]
async fn one_connection_serves_queries_waiting_and_renewals() {
    let server = &SINGLE.get().await.server;
    let (proxy, options) = (Proxy::start(server.port()).await, format!("prefix=one&{LONG}"));
    let ahead = connect(&server.url(), &options).await.lock("a").await.unwrap();
    let locks = Locks::new(store(&through(&proxy), &options));
    assert!(join_all((0..200).map(|_| locks.inspect("a"))).await.iter().all(Result::is_ok));
    let waiter = tokio::spawn(locks.lock("a").into_future());
    waiters(&locks, "a", 1).await;
    ahead.release().await.unwrap();
    let guard = soon(waiter).await.unwrap().unwrap();
    outlives_its_lease(&guard).await;
    guard.release().await.unwrap();
    assert_eq!(proxy.accepted(), 1);
}

#[tokio::test]
async fn lock_is_kept_on_a_server_that_takes_no_more_connections() {
    let server = Server::new(image(0), "").await;
    let (proxy, mut admin) = (Proxy::start(server.port()).await, server.admin().await.unwrap());
    let locks = connect(&through(&proxy), LONG).await;
    set_maxclients(&mut admin, 1).await;
    let guard = locks.lock("a").await.unwrap();
    outlives_its_lease(&guard).await;

    // A renewal times out, and the connection that it was sent on is the only one to be had.
    proxy.hang();
    until_reconnecting(&proxy).await;
    proxy.heal();
    outlives_its_lease(&guard).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn new_client_waits_for_room_on_a_full_server() {
    let server = Server::new(image(0), "user app on >pw ~* &* +@all").await;
    let mut admin = server.admin().await.unwrap();
    set_maxclients(&mut admin, 1).await;
    let mut waiting = Vec::new();
    // The driver reports a refusal of `AUTH`, which only RESP2 sends, as a wrong password.
    for (login, protocol) in [("", ""), ("app:pw@", ""), ("app:pw@", "protocol=resp2")] {
        let url = server.url().replace("://", &format!("://{login}"));
        let store = store(&url, &format!("safety=relaxed&{protocol}"));
        let refused = store.connect().await;
        assert!(matches!(refused, Err(StoreError::Overloaded(_))), "{url} {protocol}: {refused:?}");
        let locks = Locks::new(store);
        let error = locks.try_lock("a").await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable { cause, .. } if cause.contains("maxclients")));
        waiting.push(tokio::spawn(locks.lock("a").shared().into_future()));
    }
    // A wait would give up on a server that was down for this long.
    tokio::time::sleep(LEASE * 2).await;
    set_maxclients(&mut admin, 100).await;
    for waiter in waiting {
        assert!(soon(waiter).await.unwrap().unwrap().is_held());
    }
}

#[tokio::test]
async fn login_that_hangs_does_not_hold_up_the_next_renewal() {
    let server = &SINGLE.get().await.server;
    let proxy = Proxy::start(server.port()).await;
    // The lease ends before a login's own time limit does.
    let locks = connect(&through(&proxy), "prefix=login&max_lease=5s&safety=relaxed").await;
    let guard = locks.lock("a").await.unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    proxy.point_at(silent.local_addr().unwrap().port());
    proxy.break_connections(Break::Reset);
    let _login = soon(silent.accept()).await.unwrap();
    proxy.point_at(server.port());
    outlives_its_lease(&guard).await;
}

#[tokio::test]
async fn call_outlives_another_whose_login_it_was_waiting_for() {
    let proxy = Proxy::start(SINGLE.get().await.server.port()).await;
    let store = store(&through(&proxy), "prefix=dropped");
    proxy.hang();
    let dropped = async {
        tokio::time::timeout(LEASE / 20, store.connect()).await.unwrap_err();
        proxy.heal();
    };
    let ((), inspected) = tokio::join!(biased; dropped, store.inspect("a"));
    inspected.unwrap();
}
