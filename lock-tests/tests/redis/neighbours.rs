//! Other libraries on the same keys.

use lock_core::Loss;
use lock_tests::servers::redis::Server;

use crate::*;

#[tokio::test]
async fn bare_set_nx_is_excluded_by_every_kind_of_holder() {
    let setup = SINGLE.get().await;
    let locks = connect(&setup.server.url(), "").await;
    let set = async || setup.server.get::<Option<String>>("SET lock:ours 1 NX PX 60000").await;
    let first = locks.lock("ours").shared().await.unwrap();
    assert_eq!(set().await, None);
    let second = locks.lock("ours").shared().await.unwrap();
    first.release().await.unwrap();
    outlives_its_lease(&second).await;
    assert_eq!(set().await, None);
    assert!((1..=2000).contains(&setup.server.get::<i64>("PTTL lock:ours").await));
    second.release().await.unwrap();
    assert!(set().await.is_some());
}

#[tokio::test]
async fn waiters_keep_their_order_behind_a_foreign_holder() {
    let setup = SINGLE.get().await;
    let store = store(&setup.server.url(), "prefix=order&max_lease=1h&safety=relaxed");
    setup.server.run("SET order:lock:a 1 NX PX 600000").await;
    let [first, late] = [(); 2].map(|()| claim("a", Mode::Exclusive));
    assert_eq!(apply(&store, Op::Try(late.clone())).await, Ok(State::Busy));
    assert!(matches!(
        apply(&store, Op::Join(first.clone())).await,
        Ok(State::Polling { ahead: 1, .. })
    ));
    setup.server.run("DEL order:lock:a").await;
    assert_eq!(apply(&store, Op::Try(late)).await, Ok(State::Busy));
    assert!(matches!(apply(&store, Op::Check(first)).await, Ok(State::Held { .. })));
}

#[tokio::test]
async fn waiter_proceeds_when_a_foreign_holder_releases() {
    let setup = SINGLE.get().await;
    // No renewal comes in time to stand in for the poll.
    let locks =
        connect(&setup.server.url(), "prefix=theirs&max_lease=1h&lease=1h&safety=relaxed").await;
    setup.server.run("SET theirs:lock:a 1 NX PX 600000").await;
    let waiter = tokio::spawn(locks.lock("a").into_future());
    waiters(&locks, "a", 1).await;
    setup.server.run("DEL theirs:lock:a").await;
    assert!(soon(waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn foreign_key_of_any_type_is_busy_and_shown_until_it_is_forced() {
    let setup = SINGLE.get().await;
    let locks = connect(&setup.server.url(), "prefix=odd").await;
    for command in ["SET odd:lock:a hidden", "HSET odd:lock:a owner 1", "RPUSH odd:lock:a 1"] {
        setup.server.run(command).await;
        assert!(locks.try_lock("a").await.unwrap().is_none());
        let takeover = locks.lock("a").takeover_after(Duration::ZERO).timeout(LEASE / 4).await;
        assert!(matches!(takeover, Err(Error::TimedOut { .. })), "{takeover:?}");
        let listed = locks.list("").await.unwrap();
        let holder = &listed[0].holders[0];
        assert!(holder.is_foreign() && holder.lease_left.is_none(), "{holder:?}");
        assert!(!holder.label.contains("hidden"));

        assert!(locks.remove_foreign("a").await.unwrap());
        let guard = locks.lock("a").await.unwrap();
        assert!(!locks.remove_foreign("a").await.unwrap());
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn overwritten_lock_is_lost_and_the_new_value_is_left_alone() {
    let setup = SINGLE.get().await;
    let locks = connect(&setup.server.url(), "prefix=over").await;
    for readers in [1, 2] {
        let mut guards = Vec::new();
        for _ in 0..readers {
            guards.push(locks.lock("a").shared().await.unwrap());
        }
        setup.server.run("SET over:lock:a theirs").await;
        for guard in guards {
            soon(guard.lost()).await;
            let released = guard.release().await;
            assert!(
                matches!(released, Err(Error::Lost { cause: Loss::Revoked, .. })),
                "{released:?}"
            );
        }
        assert_eq!(setup.server.get::<String>("GETDEL over:lock:a").await, "theirs");
    }
}

#[tokio::test]
async fn damaged_queue_fails_its_own_name_only() {
    let setup = SINGLE.get().await;
    let store = ready_store(&setup.server.url(), "prefix=damage").await;
    setup.server.run("SET damage:fencelock:queue:a junk").await;
    setup.server.run("HSET damage:fencelock:queue:b state junk").await;
    let answers =
        store.apply(&["a", "b", "c"].map(|name| Op::Join(claim(name, Mode::Exclusive)))).await;
    let expected = matches!(
        answers[..],
        [Err(StoreError::Unfit(_)), Err(StoreError::Unfit(_)), Ok(State::Held { .. })]
    );
    assert!(expected, "{answers:?}");

    setup.server.run("SET damage:fencelock:ledger junk").await;
    assert!(matches!(store.connect().await, Err(StoreError::Unfit(_))));
}

/// Adds to a counter under redis-py's lock, and starts each turn after one of the other side's.
const PYTHON: &str = "
import sys, time, redis
r = redis.Redis(host='127.0.0.1', port=int(sys.argv[1]))
for turn in range(int(sys.argv[2])):
    while int(r.get('turns') or 0) <= turn:
        time.sleep(0.001)
    with r.lock('lock:counter', timeout=60, sleep=0.001):
        value = int(r.get('counter') or 0)
        time.sleep(0.003)
        r.set('counter', value + 1)
";

#[tokio::test]
async fn redis_py_and_fencelock_lose_no_update_between_them() {
    const TURNS: u32 = 100;
    let server = Server::new("redis7", "").await;
    let locks = connect(&server.url(), "").await;
    let (port, turns) = (server.port().to_string(), TURNS.to_string());
    let (done, ours) = (std::cell::Cell::new(false), std::cell::Cell::new(0));
    let python = async {
        server.exec(["python3", "-c", PYTHON, &port, &turns]).await;
        done.set(true);
    };
    let rust = async {
        while !done.get() {
            let guard = locks.lock("counter").await.unwrap();
            let value = server.get::<Option<u32>>("GET counter").await.unwrap_or(0);
            tokio::time::sleep(Duration::from_millis(3)).await;
            server.run(&format!("SET counter {}", value + 1)).await;
            guard.release().await.unwrap();
            ours.set(server.get("INCR turns").await);
        }
    };
    soon(async { tokio::join!(python, rust) }).await;
    assert_eq!(server.get::<u32>("GET counter").await, TURNS + ours.get());
}
