//! A server at `maxClientCnxns`, and the failures that look like one.

use std::time::{Duration, Instant};

use lock_tests::servers::Proxy;
use tokio::time::sleep;

use super::*;

const NETTY: &str = "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory";

async fn why_not(url: &str) -> StoreError {
    ZooKeeperStore::new(config(url)).unwrap().connect().await.unwrap_err()
}

async fn lock_waits_for_a_full_server(settings: &str) {
    let zookeeper = zookeeper::single_with(&format!("maxClientCnxns=4\n{settings}")).await;
    let (url, mut clients) = (fresh(&zookeeper.url(), 20), Vec::new());
    for _ in 0..4 {
        let connect = || async { connect(&url).await.ok() };
        clients.push(eventually("the server has a place", connect).await);
    }
    // The server's close reaches a client in several forms, depending on which of them is faster.
    for error in futures_util::future::join_all((0..100).map(|_| why_not(&url))).await {
        let is_full = matches!(&error, StoreError::Overloaded(e) if e.contains("maxClientCnxns"));
        assert!(is_full, "{error:?}");
    }

    let late = Locks::from(zookeeper.open(config(&fresh(&zookeeper.url(), 2))));
    assert!(matches!(late.try_lock("job").await, Err(Error::Unavailable { .. })));
    let waiter = tokio::spawn(late.lock("job").into_future());
    sleep(late.config().lease() * 2).await;
    assert!(!waiter.is_finished(), "it gave up: {:?}", waiter.await);
    clients[0].close().await.unwrap();
    granted(waiter).await.release().await.unwrap();
}

#[tokio::test]
async fn lock_waits_for_a_full_server_beyond_a_lease() {
    lock_waits_for_a_full_server("").await;
}

#[tokio::test]
async fn lock_waits_for_a_full_netty_server_beyond_a_lease() {
    lock_waits_for_a_full_server(NETTY).await;
}

#[tokio::test]
async fn a_server_without_a_quorum_is_unavailable() {
    for settings in ["", NETTY] {
        let server = zookeeper::without_quorum(settings).await;
        let url = format!("zk://127.0.0.1:{}", server.port());
        // A server that is still starting accepts connections, and answers nothing.
        let is_answer = |error: &StoreError| !error.to_string().contains("did not answer");
        let answered = || async { Some(why_not(&url).await).filter(is_answer) };
        let error = server.eventually("it refuses a session", answered).await;
        let is_down = matches!(&error, StoreError::Unavailable(why) if why.contains("no quorum"));
        assert!(is_down, "{error:?}");
    }
}

#[tokio::test]
async fn a_proxy_that_hangs_up_is_taken_for_a_full_server_for_60_leases() {
    let proxy = Proxy::start(free_port()).await;
    let (url, start) = (format!("zk://127.0.0.1:{}?lease=100ms", proxy.port()), Instant::now());
    let store = ZooKeeperStore::new(config(&url)).unwrap();
    assert!(matches!(store.connect().await, Err(StoreError::Overloaded(_))));
    let gave_up = || async {
        matches!(store.connect().await, Err(StoreError::Unavailable(why)) if why.contains("proxy"))
            .then(|| start.elapsed())
    };
    assert!(eventually("the store counts as down", gave_up).await >= Duration::from_secs(6));
}

#[tokio::test]
async fn a_proxy_that_hangs_up_on_a_client_that_had_a_session_is_unavailable() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let store = zookeeper.open(config(&fresh(&format!("zk://127.0.0.1:{}", proxy.port()), 20)));
    store.connect().await.unwrap();
    proxy.refuse();
    let failed = || async { store.connect().await.err() };
    let error = eventually("the client fails to connect again", failed).await;
    assert!(matches!(error, StoreError::Unavailable(_)), "{error:?}");
}
