//! The trait itself, with no keeper in front of it.

use super::*;

/// The queue as the admission rule has it.
#[derive(Default)]
struct Model(Vec<Claim>);

impl Model {
    fn apply(&mut self, op: &Op) -> &'static str {
        let claim = op.claim();
        let place = self.0.iter().position(|other| other == claim);
        let modes = || self.0.iter().map(|claim| claim.mode);
        match (op, place) {
            (Op::Withdraw(_), Some(place)) => {
                self.0.remove(place);
                "Withdrawn"
            }
            (Op::Withdraw(_) | Op::Check(_), None) => "Gone",
            (_, Some(place)) if place < Mode::granted(modes()) => "Held",
            (_, Some(_)) => "Waiting",
            (_, None) if claim.mode.mismatch(modes()).is_some() => "Mismatch",
            (Op::Try(_), None) if Mode::granted(modes().chain([claim.mode])) <= self.0.len() => {
                "Busy"
            }
            (_, None) => {
                self.0.push(claim.clone());
                self.apply(op)
            }
        }
    }
}

/// Seeded random requests, repeats included, get the answers that the admission rule gives.
pub async fn store_follows_the_admission_rule(case: &Case) {
    let store = case.client_with("").await.link;
    let modes = [
        Mode::Exclusive,
        Mode::Shared,
        Mode::Shared,
        Mode::Slots(2),
        Mode::Slots(2),
        Mode::Slots(3),
    ];
    for seed in 0..8 {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), Model::default());
        let name: Arc<str> = format!("x{seed}").into();
        let mut tokens = HashMap::new();
        for _ in 0..25 {
            let fresh = Claim {
                name: name.clone(),
                id: ClaimId::random(),
                mode: random.choice(modes).unwrap(),
            };
            let known = random.choice(&model.0).unwrap_or(&fresh).clone();
            let op = random.choice([
                Op::Join(fresh.clone()),
                Op::Join(fresh.clone()),
                Op::Try(fresh),
                Op::Join(known.clone()),
                Op::Try(known.clone()),
                Op::Withdraw(known.clone()),
                Op::Withdraw(known),
            ]);
            let ops: Vec<Op> = op.into_iter().collect();
            let mut expected = vec![model.apply(&ops[0])];
            let ops: Vec<Op> =
                ops.into_iter().chain(model.0.iter().cloned().map(Op::Check)).collect();
            expected.extend(ops[1..].iter().map(|op| model.apply(op)));

            for ((op, result), expected) in ops.iter().zip(store.apply(&ops).await).zip(expected) {
                let state = result.unwrap();
                assert!(
                    format!("{state:?}").replace("Polling", "Waiting").starts_with(expected),
                    "seed {seed}: {op:?} gave {state:?}, not {expected}"
                );
                if let State::Held { token, .. } = state {
                    let highest = tokens.values().copied().max();
                    match tokens.insert(op.claim().id, token) {
                        Some(earlier) => {
                            assert_eq!(token, earlier, "seed {seed}: a claim's token changed")
                        }
                        None => assert!(Some(token) > highest, "seed {seed}: a token did not rise"),
                    }
                }
            }
        }
        let ops: Vec<Op> = model.0.into_iter().map(Op::Withdraw).collect();
        assert!(
            ops.is_empty()
                || store.apply(&ops).await.iter().all(|result| *result == Ok(State::Withdrawn))
        );
    }
}

/// A renewal creates no claim, and a withdrawal removes none but its own.
pub async fn unknown_claim_changes_nothing(case: &Case) {
    let (a, store) = (case.client().await, case.backend().await);
    let unknown = claim("x");
    assert_eq!(store.renew(std::slice::from_ref(&unknown)).await, [Ok(State::Gone)]);
    let guard = a.try_lock("x").await.unwrap().expect("the renewal made a claim");
    assert_eq!(
        store.apply(&[Op::Withdraw(unknown), Op::Check(claim("x"))]).await,
        [Ok(State::Gone), Ok(State::Gone)]
    );
    assert!(a.is_busy("x").await);
    guard.release().await.unwrap();
}

/// A holder and a waiter that are only checked expire, and not before any `until` that they were told.
pub async fn claim_stays_until_the_time_it_was_told(case: &Case) {
    let (a, store) = (case.client().await, case.backend().await);
    let _ahead = a.lock("busy").await.unwrap();
    let watch = async |claim: Claim| {
        let (mut op, mut promised) = (Op::Join(claim.clone()), None);
        until("a claim that nobody renews is gone", async || {
            let asked = std::mem::replace(&mut op, Op::Check(claim.clone()));
            match answer(&*store, asked).await {
                State::Held { until, .. }
                | State::Waiting { until, .. }
                | State::Polling { until, .. } => {
                    promised = promised.max(Some(until));
                    false
                }
                State::Gone => true,
                other => panic!("{claim:?} is {other:?}"),
            }
        })
        .await;
        // A holder takes off a tenth, for clocks that drift.
        let early = promised.expect("the claim never joined").since(Moment::now());
        assert!(early <= LEASE / 10, "{claim:?} was gone {early:?} before its `until`");
    };
    tokio::join!(watch(claim("free")), watch(claim("busy")));
}

/// The claims of a client that is gone leave the store, though nobody asks for their name again.
pub async fn crashed_client_leaves_nothing(case: &Case) {
    let _living = case.client().await;
    let crashing = case.open(SHORT_LEASE);
    assert!(matches!(answer(&*crashing, Op::Join(claim("x"))).await, State::Held { .. }));
    answer(&*crashing, Op::Join(claim("x"))).await;
    drop(crashing);
    case.until_empty().await;
}

/// The store's answer to `op`, which is repeated for as long as the trait asks for that.
async fn answer(store: &dyn DistributedLock, op: Op) -> State {
    loop {
        match store.apply(std::slice::from_ref(&op)).await.remove(0) {
            Err(StoreError::Unavailable(_)) => sleep(LEASE / 100).await,
            result => return result.unwrap(),
        }
    }
}
