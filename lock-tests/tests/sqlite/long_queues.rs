//! A batch reads only the front of a long queue, and must answer as if it had read all of it.

use std::time::Duration;

use fastrand::Rng;
use lock_core::Mode;
use lock_core::store::{Claim, ClaimQueue, Context, Moment, Op, State};

use crate::client::{File, apply, claim};

const LONG_LEASE: &str = "lease=1h&max_lease=1h";

#[tokio::test]
async fn random_batches_on_a_long_queue_get_the_answers_of_the_whole_queue() {
    let file = File::new().await;
    let store = file.backend(LONG_LEASE);
    let (config, now) = (store.config(), Duration::ZERO);
    let context = Context { config, client: 0, now, sent: Moment::now() };
    let (mut random, mut model, mut tokens) = (Rng::with_seed(5), ClaimQueue::default(), 1_u64..);
    let mut longest = 0;
    for round in 0..150 {
        let queue: Vec<_> =
            model.claims().map(|it| Claim { id: it.id, mode: it.mode, ..claim("x") }).collect();
        longest = longest.max(queue.len());
        let (leaving_front, mut ops) = (random.choice([0, 1, 1, 2, 30]).unwrap(), Vec::new());
        let mut checks = Vec::new();
        for (place, claim) in queue.into_iter().enumerate() {
            match random.u8(..30) {
                draw if draw == 0 || place < leaving_front => ops.push(Op::Withdraw(claim)),
                1..=2 => checks.push(Op::Check(claim)),
                _ => {}
            }
        }
        // Runs of one mode are granted together, and can be longer than the front that is read.
        let modes = [Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(2), Mode::Slots(20)];
        let mode = random.choice(modes).unwrap();
        let joins = random.choice([0, 1, 2, 3, 50]).unwrap();
        ops.extend((0..joins).map(|_| Op::Join(Claim { mode, ..claim("x") })));
        ops.extend(checks);

        for (op, answer) in ops.iter().zip(store.apply(&ops).await) {
            match (
                answer.unwrap(),
                model.apply(op, tokens.next().unwrap().try_into().unwrap(), context),
            ) {
                (State::Held { .. }, State::Held { .. })
                | (State::Polling { .. } | State::Waiting { .. }, State::Waiting { .. }) => {}
                (answer, expected) => assert_eq!(answer, expected, "round {round}: {op:?}"),
            }
        }
    }
    assert!(longest > 64, "the queue never grew past {longest}");
}

#[tokio::test]
async fn slots_far_back_refuse_another_number_even_while_the_last_of_them_leaves() {
    let file = File::new().await;
    let store = file.backend(LONG_LEASE);
    let slots = |slots| Claim { mode: Mode::Slots(slots), ..claim("x") };
    let mut joins: Vec<_> = (0..40).map(|_| Op::Join(claim("x"))).collect();
    let last = slots(2);
    joins.extend([Op::Join(slots(2)), Op::Join(last.clone())]);
    store.apply(&joins).await;
    let answers = store.apply(&[Op::Withdraw(last), Op::Join(slots(3))]).await;
    assert_eq!(answers, [Ok(State::Withdrawn), Ok(State::Mismatch(2))]);
}

/// A row that cannot be parsed shows whether it was read.
#[tokio::test]
async fn hand_off_does_not_read_the_back_of_the_queue() {
    let file = File::new().await;
    let (store, claims) = (file.backend(LONG_LEASE), [(); 100].map(|()| claim("x")));
    store.apply(&claims.clone().map(Op::Join)).await;
    file.sql(&format!("UPDATE claims SET id = 'unreadable' WHERE id = '{}'", claims[50].id)).await;
    assert!(store.inspect("x").await.is_err());

    assert_eq!(apply(&*store, Op::Withdraw(claims[0].clone())).await, Ok(State::Withdrawn));
    assert!(matches!(apply(&*store, Op::Check(claims[1].clone())).await, Ok(State::Held { .. })));
    assert!(store.renew(&claims[99..]).await[0].clone().unwrap().until().is_some());
}

#[tokio::test]
async fn waiter_learns_how_far_back_it_is() {
    let file = File::new().await;
    let (store, claims) = (file.backend(LONG_LEASE), [(); 40].map(|()| claim("x")));
    store.apply(&claims.clone().map(Op::Join)).await;
    let check =
        async |place: usize| apply(&*store, Op::Check(claims[place].clone())).await.unwrap();
    assert!(matches!(check(3).await, State::Polling { ahead: 3, .. }));
    assert!(matches!(check(39).await, State::Polling { ahead: 16, .. }));
}
