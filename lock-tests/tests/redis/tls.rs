//! TLS to servers that the client learns of from others.

use lock_tests::servers::redis::{tls_cluster, tls_sentinel};

use crate::*;

/// No lease ends within the test, so only the release can explain the hand-off.
const ENDLESS: &str = "lease=1h&max_lease=1h&safety=relaxed";

async fn hand_off(url: &str, name: &str) {
    let (first, second) = (connect(url, ENDLESS).await, connect(url, ENDLESS).await);
    let guard = soon(first.lock(name)).await.unwrap();
    let token = guard.token();
    let waiter = tokio::spawn(second.lock(name).into_future());
    waiters(&first, name, 1).await;
    guard.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn lock_is_handed_on_under_sentinel() {
    let setup = tls_sentinel().await;
    hand_off(&setup.url, "job").await;
}

#[tokio::test]
async fn lock_is_handed_on_in_each_shard_of_a_cluster() {
    let setup = tls_cluster().await;
    for name in ["a", "b", "c", "d"] {
        hand_off(&setup.url, name).await;
    }
    for server in &setup.servers {
        assert!(server.get::<u32>("DBSIZE").await > 0, "no name fell in this shard");
    }
}
