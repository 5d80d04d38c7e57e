//! Waiters are woken where notifications arrive, and poll where they do not.

use std::sync::Arc;
use std::time::Duration;

use lock_core::store::{Claim, Op, State, Target, Wake};
use lock_core::{DistributedLock, Locks};
use lock_postgres::PostgresStore;
use lock_tests::servers::postgres::{Server, version};
use lock_tests::servers::{Break, PATIENCE, Proxy, eventually};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{sleep, timeout};

use crate::client::{Database, STEADY, ask, claim, connect, hold, sessions};

/// A client whose `changed` is called as the keeper would call it.
struct Waiter {
    store: Arc<PostgresStore>,
    wakes: UnboundedReceiver<Wake>,
}

impl Waiter {
    async fn new(url: &str) -> Self {
        let (store, (sender, wakes)) = (Arc::new(connect(url, STEADY).await), unbounded_channel());
        let listening = Arc::clone(&store);
        tokio::spawn(async move { while sender.send(listening.changed().await).is_ok() {} });
        Self { store, wakes }
    }

    /// Queues for a name, and waits until the store promises a notification.
    async fn wait_for(&self, claim: &Claim) {
        let probe = || async {
            matches!(ask(&self.store, Op::Join(claim.clone())).await, Ok(State::Waiting { .. }))
                .then_some(())
        };
        eventually("the client listens", probe).await;
    }

    async fn next_wake(&mut self) -> Wake {
        timeout(PATIENCE, self.wakes.recv()).await.expect("a wake-up").unwrap()
    }
}

#[tokio::test]
async fn notification_names_only_a_claim_that_got_no_answer() {
    let db = Database::new().await;
    let (other, mut waiter) = (connect(&db.url(), STEADY).await, Waiter::new(&db.url()).await);
    let (held, _) = hold(&other, "x").await;
    hold(&waiter.store, "free").await;
    db.until(&sessions("true", "= 2")).await;

    let (first, second) = (claim("x"), claim("x"));
    waiter.wait_for(&first).await;
    waiter.wait_for(&second).await;
    db.until(&sessions("true", "= 3")).await;
    ask(&other, Op::Withdraw(held)).await.unwrap();
    assert_eq!(waiter.next_wake().await, Wake::Claims(vec![first.id]));

    // The batch itself tells of this grant, so the next wake-up is about something else.
    let answers = waiter.store.apply(&[Op::Withdraw(first), Op::Check(second)]).await;
    assert!(matches!(answers[1], Ok(State::Held { .. })), "{answers:?}");
    let (revoked, token) = hold(&waiter.store, "y").await;
    assert_eq!(other.revoke("y", Target::Token(token)).await, Ok(true));
    assert_eq!(waiter.next_wake().await, Wake::Claims(vec![revoked.id]));
}

#[tokio::test]
async fn broken_or_silent_listener_is_noticed_and_replaced() {
    let db = Database::new().await;
    let proxy = Proxy::start(db.port()).await;
    let url = db.url().replace(&format!(":{}/", db.port()), &format!(":{}/", proxy.port()));
    let (mut waiter, waiting) = (Waiter::new(&url).await, claim("x"));
    hold(&waiter.store, "x").await;
    for how in [Break::Reset, Break::BlackHole] {
        waiter.wait_for(&waiting).await;
        proxy.break_connections(how);
        assert_eq!(waiter.next_wake().await, Wake::All, "{how:?}");
    }
}

#[tokio::test]
async fn waiters_behind_the_pooler_poll_and_know_their_place() {
    let db = Database::new().await;
    let (other, waiter) =
        (connect(&db.pooled_url(), STEADY).await, Waiter::new(&db.pooled_url()).await);
    let ((held, _), ahead, own) = (hold(&other, "x").await, claim("x"), claim("x"));
    ask(&other, Op::Join(ahead.clone())).await.unwrap();
    // That is longer than the client waits for its test notification.
    for _ in 0..20 {
        let state = ask(&waiter.store, Op::Join(own.clone())).await;
        assert!(matches!(state, Ok(State::Polling { ahead: 2, .. })), "{state:?}");
        sleep(Duration::from_millis(100)).await;
    }
    ask(&other, Op::Withdraw(held)).await.unwrap();
    assert!(matches!(
        ask(&waiter.store, Op::Check(own.clone())).await,
        Ok(State::Polling { ahead: 1, .. })
    ));
    ask(&waiter.store, Op::Withdraw(own)).await.unwrap();

    // With a lease of an hour, only a poll can tell this client of its grant.
    let locks = Locks::new(connect(&db.pooled_url(), STEADY).await);
    let release = async {
        db.until("(SELECT count(*) FROM fencelock_claims) = 2").await;
        ask(&other, Op::Withdraw(ahead)).await.unwrap();
    };
    let (guard, ()) = tokio::join!(timeout(PATIENCE, locks.lock("x")), release);
    assert!(guard.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn listener_leaves_the_last_connections_to_others() {
    let server =
        Server::start(version(), &["max_connections=20", "superuser_reserved_connections=0"], None)
            .await;
    let others = futures_util::future::join_all([(); 16].map(|()| server.admin("locks"))).await;
    let (mut waiter, waiting) = (Waiter::new(&server.url()).await, claim("x"));
    hold(&waiter.store, "x").await;
    for _ in 0..10 {
        let state = ask(&waiter.store, Op::Join(waiting.clone())).await;
        assert!(matches!(state, Ok(State::Polling { .. })), "{state:?}");
        sleep(Duration::from_millis(100)).await;
    }
    drop(others);
    waiter.wait_for(&waiting).await;
    // A connection that is merely quiet passes its test, and is kept.
    assert!(timeout(Duration::from_secs(6), waiter.wakes.recv()).await.is_err());
}
