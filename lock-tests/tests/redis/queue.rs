//! The scripts' queue, and how waiters hear of it.

use lock_core::store::Wake;
use lock_tests::servers::redis::{Server, image};

use crate::*;

const HOUR: &str = "max_lease=1h&lease=1h&safety=relaxed";

/// Random batches give the same answers as a list with the admission rule of lock-core.
#[tokio::test]
async fn scripts_agree_with_the_admission_rule() {
    let setup = SINGLE.get().await;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = store(&setup.server.url(), &format!("prefix=model{seed}&{HOUR}"));
        let modes = [Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(2), Mode::Slots(3)];
        let draw = |_| claim(["a", "b"][random.usize(..2)], modes[random.usize(..5)]);
        let claims: Vec<Claim> = (0..2 + seed % 13).map(draw).collect();
        let mut model: Vec<Claim> = Vec::new();
        for _ in 0..25 {
            let op = |_| {
                let kinds = [Op::Join, Op::Try, Op::Check, Op::Withdraw, Op::Withdraw];
                kinds[random.usize(..5)](claims[random.usize(..claims.len())].clone())
            };
            let mut ops: Vec<Op> = (0..=seed % 7).map(op).collect();
            // Any order works, but apart from checks a batch has one operation for each claim.
            let mut seen = std::collections::HashSet::new();
            ops.retain(|op| matches!(op, Op::Check(_)) || seen.insert(op.claim().id));
            for (op, answer) in ops.iter().zip(store.apply(&ops).await) {
                let answer = format!("{:?}", answer.unwrap());
                let expected = step(&mut model, op);
                assert!(
                    answer.starts_with(expected),
                    "seed {seed}: {op:?} gave {answer}, not {expected}"
                );
            }
            for name in ["a", "b"] {
                let queue = store.inspect(name).await.unwrap();
                let modes: Vec<Mode> =
                    model.iter().filter(|c| &*c.name == name).map(|c| c.mode).collect();
                let entries = [&queue.holders[..], &queue.waiters].concat();
                assert!(entries.iter().map(|entry| entry.mode).eq(modes.clone()), "seed {seed}");
                assert!(entries.is_sorted_by(|a, b| a.token < b.token), "seed {seed}");
                assert_eq!(queue.holders.len(), Mode::granted(modes), "seed {seed}");
                let locked: bool =
                    setup.server.get(&format!("EXISTS model{seed}:lock:{name}")).await;
                assert_eq!(locked, !entries.is_empty(), "seed {seed}");
            }
        }
    }
}

fn step(model: &mut Vec<Claim>, op: &Op) -> &'static str {
    let claim = op.claim();
    let mut queue: Vec<Claim> = model.iter().filter(|c| c.name == claim.name).cloned().collect();
    let is_new = !queue.contains(claim);
    match op {
        Op::Check(_) | Op::Withdraw(_) if is_new => return "Gone",
        Op::Withdraw(_) => {
            model.retain(|other| other != claim);
            return "Withdrawn";
        }
        _ if !is_new => {}
        _ if claim.mode.mismatch(queue.iter().map(|c| c.mode)).is_some() => return "Mismatch",
        _ => queue.push(claim.clone()),
    }
    let is_held = queue[..Mode::granted(queue.iter().map(|c| c.mode))].contains(claim);
    if is_new && !is_held && matches!(op, Op::Try(_)) {
        return "Busy";
    }
    model.extend(is_new.then(|| claim.clone()));
    if is_held { "Held" } else { "Waiting" }
}

#[tokio::test]
async fn release_wakes_only_those_it_admits_and_nobody_polls() {
    let setup = SINGLE.get().await;
    let [ours, theirs] =
        [(); 2].map(|()| store(&setup.server.url(), &format!("prefix=wake&{HOUR}")));
    let [holder, next, last] = [(); 3].map(|()| claim("a", Mode::Exclusive));
    apply(&theirs, Op::Join(holder.clone())).await.unwrap();
    for waiter in [&next, &last] {
        let Ok(State::Waiting { recheck, .. }) = apply(&ours, Op::Join(waiter.clone())).await
        else {
            panic!()
        };
        assert!(recheck > Some(Duration::from_secs(1800)), "{recheck:?}");
    }
    apply(&theirs, Op::Withdraw(holder)).await.unwrap();
    assert_eq!(soon(ours.changed()).await, Wake::Claims(vec![next.id]));
}

#[tokio::test]
async fn subscription_that_hangs_is_replaced_with_its_connection() {
    let setup = SINGLE.get().await;
    let (proxy, options) = (Proxy::start(setup.server.port()).await, format!("prefix=hang&{HOUR}"));
    let ours = store(&format!("redis://127.0.0.1:{}", proxy.port()), &options);
    let theirs = store(&setup.server.url(), &options);
    let [holder, waiter] = [(); 2].map(|()| claim("a", Mode::Exclusive));
    apply(&theirs, Op::Join(holder.clone())).await.unwrap();
    apply(&ours, Op::Join(waiter.clone())).await.unwrap();
    proxy.break_connections(lock_tests::servers::Break::BlackHole);
    let renewal = ours.renew(std::slice::from_ref(&waiter));
    tokio::time::timeout(LEASE / 10, renewal).await.unwrap_err();

    apply(&ours, Op::Check(waiter.clone())).await.unwrap();
    assert_eq!(soon(ours.changed()).await, Wake::All);
    apply(&theirs, Op::Withdraw(holder)).await.unwrap();
    assert_eq!(soon(ours.changed()).await, Wake::Claims(vec![waiter.id]));
    assert_eq!(proxy.accepted(), 2);
}

#[tokio::test]
async fn client_without_resp3_polls_and_says_how_near_the_front_it_is() {
    let without_hello = Server::new(image(0), "rename-command HELLO \"\"").await;
    let usual = &SINGLE.get().await.server;
    for (server, protocol) in [(usual, "protocol=resp2"), (&without_hello, "")] {
        let store = store(&server.url(), &format!("prefix=resp2&{HOUR}&{protocol}"));
        let joins = [(); 4].map(|()| Op::Join(claim("a", Mode::Exclusive)));
        let places = store.apply(&joins).await.into_iter().map(|answer| match answer {
            Ok(State::Held { .. }) => 0,
            Ok(State::Polling { ahead, .. }) => ahead,
            other => panic!("{other:?}"),
        });
        assert_eq!(places.collect::<Vec<_>>(), [0, 1, 2, 3]);

        let locks = Locks::new(store);
        let guard = connect(&server.url(), &format!("prefix=resp2&{HOUR}")).await.lock("b").await;
        let waiter = tokio::spawn(locks.lock("b").into_future());
        waiters(&locks, "b", 1).await;
        guard.unwrap().release().await.unwrap();
        assert!(soon(waiter).await.unwrap().unwrap().is_held());
    }
}

#[tokio::test]
async fn dead_waiters_do_not_pile_up_behind_a_long_holder() {
    let setup = SINGLE.get().await;
    let living = store(&setup.server.url(), &format!("prefix=pile&{HOUR}"));
    let dying = store(&setup.server.url(), "prefix=pile&lease=100ms&safety=relaxed");
    let join = || Op::Join(claim("a", Mode::Exclusive));
    living.apply(&[join(), join()]).await;
    for round in 1..=10 {
        dying.apply(&[(); 50].map(|()| join())).await;
        living.apply(&[join()]).await;
        let died =
            || async { (living.inspect("a").await.ok()?.waiters.len() == 1 + round).then_some(()) };
        eventually("they have died", died).await;
    }
    let stored: usize = setup.server.get("HLEN pile:fencelock:queue:a").await;
    assert!(stored < 150, "{stored} of 500 are left");
}

#[tokio::test]
async fn listing_takes_glob_characters_as_text() {
    let setup = SINGLE.get().await;
    let locks = connect(&setup.server.url(), "prefix=glob").await;
    let names = ["*a", "?a", "[ab]", "\\a", "aa"];
    let _guard = locks.lock_all(names).await.unwrap();
    for name in names {
        let listed = locks.list(&name[..1]).await.unwrap();
        assert_eq!(listed.iter().map(|queue| &queue.name).collect::<Vec<_>>(), [name]);
    }
}
