//! Memory that is full on a server that evicts nothing.

use lock_tests::servers::redis::{Server, image};

use crate::*;

#[tokio::test]
async fn full_memory_refuses_new_claims_but_renews_and_hands_over() {
    for image in
        ["redis6", image(0), image(1), image(2)].map(|image| tokio::spawn(with_full_memory(image)))
    {
        image.await.unwrap();
    }
}

async fn with_full_memory(image: &str) {
    let server = Server::new(image, "").await;
    let locks = connect(&server.url(), "").await;
    let (alone, ahead) = (locks.lock("a").await.unwrap(), locks.lock("b").await.unwrap());
    let behind = tokio::spawn(locks.lock("b").into_future());
    waiters(&locks, "b", 1).await;
    server.run("CONFIG SET maxmemory 1").await;

    let error = connect(&server.url(), "").await.lock("c").await.unwrap_err();
    assert!(matches!(&error, Error::Full { cause, .. } if cause.contains("maxmemory")), "{error}");
    tokio::join!(outlives_its_lease(&alone), outlives_its_lease(&ahead));
    alone.release().await.unwrap();
    ahead.release().await.unwrap();
    soon(behind).await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(server.get::<u8>("EXISTS lock:a lock:b lock:c fencelock:queue:b").await, 0);

    server.run("CONFIG SET maxmemory 0").await;
    assert!(locks.try_lock("c").await.unwrap().is_some());
}
