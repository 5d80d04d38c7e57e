//! The node that holds the token offset.

use std::time::Duration;

use futures_util::FutureExt;
use lock_tests::servers::{Break, Proxy};
use zookeeper_client::{Acls, CreateMode};

use super::*;

const OFFSET: u64 = 1 << 60;

fn node(url: &str) -> String {
    format!("/{}/fencelock/token_offset", config(url).prefix())
}

#[tokio::test]
async fn the_offset_needs_no_request_once_a_client_is_connected() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 100));
    for recorded in [0, OFFSET] {
        assert_eq!(zookeeper.open(config.clone()).token_offset(recorded).await, Ok(recorded));
        let store = zookeeper.open(config.clone());
        store.connect().await.unwrap();
        for name in ["a", "b"] {
            one(&store, Op::Join(claim(name, Mode::Shared))).await;
            assert_eq!(store.token_offset(0).now_or_never(), Some(Ok(recorded)));
        }
    }
}

#[tokio::test]
async fn a_token_that_is_later_than_the_offset_gets_it_on_every_server() {
    let zookeeper = ENSEMBLE.get().await;
    for _ in 0..20 {
        let config = config(&fresh(&zookeeper.url(), 100));
        let [first, running] = [(); 2].map(|()| zookeeper.open(config.clone()));
        assert_eq!(running.token_offset(0).await, Ok(0));
        assert_eq!(first.token_offset(OFFSET).await, Ok(OFFSET));
        one(&running, Op::Join(claim("job", Mode::Exclusive))).await;
        assert_eq!(running.token_offset(0).await, Ok(OFFSET));
        tokio::join!(first.close(), running.close());
    }
}

#[tokio::test]
async fn an_offset_that_was_recorded_while_a_client_was_cut_off_is_adopted() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&zookeeper.url(), 20);
    let cut = connect(&through(&url, proxy.port())).await.unwrap();
    proxy.hang();
    connect(&format!("{url}&token_offset={OFFSET}")).await.unwrap();
    proxy.break_connections(Break::Reset);
    proxy.heal();
    assert!(u64::from(cut.lock("job").await.unwrap().token()) > OFFSET);
}

#[tokio::test]
async fn a_client_that_has_adopted_the_offset_records_it_again_if_it_is_lost() {
    let zookeeper = SINGLE.get().await;
    let (url, client) = (fresh(&zookeeper.url(), 20), zookeeper.client().await);
    connect(&format!("{url}&token_offset={OFFSET}")).await.unwrap().close().await.unwrap();
    let locks = connect(&url).await.unwrap();
    let before = locks.lock("job").await.unwrap().token();
    client.delete(&node(&url), None).await.unwrap();
    assert!(locks.lock("job").await.unwrap().token() > before);
    assert_eq!(client.get_data(&node(&url)).await.unwrap().0, OFFSET.to_string().as_bytes());
}

#[tokio::test]
async fn a_node_that_holds_no_offset_is_an_error_until_it_is_corrected() {
    let zookeeper = SINGLE.get().await;
    let (url, client) = (fresh(&zookeeper.url(), 20), zookeeper.client().await);
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    client.mkdir(&node(&url), &options).await.unwrap();
    let locks = connect(&url).await.unwrap();
    for data in [&b""[..], b"0", b"-1", b"\xff"] {
        client.set_data(&node(&url), data, None).await.unwrap();
        let error = locks.lock("job").timeout(Duration::from_secs(30)).await.unwrap_err();
        assert!(matches!(&error, Error::Config(text) if text.contains(&node(&url))), "{error}");
    }
    client.set_data(&node(&url), OFFSET.to_string().as_bytes(), None).await.unwrap();
    assert!(u64::from(locks.lock("job").await.unwrap().token()) > OFFSET);
}
