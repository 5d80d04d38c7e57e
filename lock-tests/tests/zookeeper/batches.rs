//! Batches of operations, below the keeper.

use std::collections::HashMap;

use futures_util::FutureExt;
use lock_core::store::{Target, Wake};

use super::*;

/// What a queue of claims answers, with no store. A grant shows as `None`.
fn expect(queue: &mut Vec<Claim>, op: &Op) -> Option<&'static str> {
    let claim = op.claim();
    let modes = |queue: &[Claim]| queue.iter().map(|claim| claim.mode).collect::<Vec<_>>();
    if matches!(op, Op::Join(_) | Op::Try(_)) {
        if claim.mode.mismatch(modes(queue)).is_some() {
            return Some("Mismatch");
        }
        queue.push(claim.clone());
    }
    let Some(index) = queue.iter().position(|other| other == claim) else { return Some("Gone") };
    let is_granted = index < Mode::granted(modes(queue));
    match op {
        Op::Withdraw(_) => Some((queue.remove(index), "Withdrawn").1),
        Op::Try(_) if !is_granted => Some((queue.remove(index), "Busy").1),
        _ => (!is_granted).then_some("Waiting"),
    }
}

/// Withdrawals, then joins and tries, then checks. `made` has the claims that are not withdrawn.
fn random_batch(rng: &mut fastrand::Rng, made: &mut Vec<Claim>) -> Vec<Op> {
    let modes = [Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(2), Mode::Slots(3)];
    let mut kinds: Vec<usize> = (0..rng.usize(1..8)).map(|_| rng.usize(..9)).collect();
    kinds.sort_unstable();
    let op = |kind| match kind {
        0..4 if !made.is_empty() => Some(Op::Withdraw(made.remove(rng.usize(..made.len())))),
        4..7 => {
            let new = claim(["a", "b", "c"][rng.usize(..3)], modes[rng.usize(..5)]);
            made.push(new.clone());
            Some(if rng.usize(..3) == 0 { Op::Try(new) } else { Op::Join(new) })
        }
        7.. => rng.choice(made.iter()).cloned().map(Op::Check),
        _ => None,
    };
    kinds.into_iter().filter_map(op).collect()
}

#[tokio::test]
async fn batches_in_the_wrong_order_are_answered_and_leave_nothing() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 100));
    let (store, mut rng) = (zookeeper.open(config.clone()), fastrand::Rng::with_seed(0));
    let (mut made, mut sent) = (Vec::new(), Vec::new());
    for _ in 0..50 {
        let mut ops = [(); 2].map(|()| random_batch(&mut rng, &mut made)).concat();
        rng.shuffle(&mut ops);
        assert_eq!(store.apply(&ops).await.iter().flatten().count(), ops.len(), "{ops:#?}");
        sent.extend(ops.iter().map(|op| Op::Withdraw(op.claim().clone())));
    }
    store.apply(&sent).await;
    assert_eq!(zookeeper.stored(&config).await, 0);
}

#[tokio::test]
async fn random_batches_of_three_clients_answer_as_one_queue_does() {
    let zookeeper = SINGLE.get().await;
    for seed in 0..4 {
        let config = config(&fresh(&zookeeper.url(), 100));
        let stores = [(); 3].map(|()| zookeeper.open(config.clone()));
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut queues: HashMap<Arc<str>, Vec<Claim>> = HashMap::new();
        let mut made: [Vec<Claim>; 3] = Default::default();
        let mut tokens: HashMap<ClaimId, Token> = HashMap::new();
        let mut order = Vec::new();
        for round in 0..150 {
            let client = rng.usize(..3);
            let ops = random_batch(&mut rng, &mut made[client]);
            let added = ops.iter().filter(|op| matches!(op, Op::Join(_) | Op::Try(_)));
            order.extend(added.map(|op| op.claim().clone()));
            let model = |op: &Op| expect(queues.entry(op.claim().name.clone()).or_default(), op);
            let expected: Vec<_> = ops.iter().map(model).collect();
            let answers = stores[client].apply(&ops).await;
            for ((op, expected), answer) in ops.iter().zip(expected).zip(answers) {
                let answer = answer.unwrap();
                let is_right = format!("{answer:?}").starts_with(expected.unwrap_or("Held"));
                assert!(
                    is_right,
                    "seed {seed}, round {round}: {op:?} gave {answer:?}, not {expected:?}, in {ops:#?}"
                );
                if let State::Held { token, .. } = answer {
                    assert_eq!(*tokens.entry(op.claim().id).or_insert(token), token);
                }
            }
        }
        for name in queues.keys() {
            let claims = order.iter().filter(|claim| claim.name == *name);
            let tokens: Vec<&Token> = claims.filter_map(|claim| tokens.get(&claim.id)).collect();
            assert!(
                tokens.len() > 1 && tokens.is_sorted_by(|a, b| a < b),
                "seed {seed}: {tokens:?}"
            );
        }
        for (store, made) in stores.iter().zip(made) {
            store.apply(&made.into_iter().map(Op::Withdraw).collect::<Vec<_>>()).await;
        }
        assert_eq!(zookeeper.stored(&config).await, 0);
    }
}

#[tokio::test]
async fn a_batch_of_free_names_is_one_transaction() {
    let zookeeper = SINGLE.get().await;
    let store = zookeeper.open(config(&fresh(&zookeeper.url(), 100)));
    let claims: Vec<Claim> = (0..512).map(|i| claim(&i.to_string(), Mode::Exclusive)).collect();
    let tokens: Vec<Token> = join_all(&store, &claims).await.iter().map(token).collect();
    assert_eq!(tokens, [tokens[0]; 512]);
}

#[tokio::test]
async fn readers_of_one_batch_get_rising_tokens_that_inspection_shows() {
    let zookeeper = SINGLE.get().await;
    let store = zookeeper.open(config(&fresh(&zookeeper.url(), 100)));
    let claims: Vec<Claim> = (0..500).map(|_| claim("page", Mode::Shared)).collect();
    let tokens: Vec<Token> = join_all(&store, &claims).await.iter().map(token).collect();
    assert!(tokens.is_sorted_by(|a, b| a < b));
    let holders = store.inspect("page").await.unwrap().holders;
    assert_eq!(holders.iter().map(|holder| holder.token.unwrap()).collect::<Vec<_>>(), tokens);
}

/// Three clients that have joined one queue in these modes.
async fn three(zookeeper: &ZooKeeper, modes: [Mode; 3]) -> [(Arc<dyn DistributedLock>, Claim); 3] {
    let config = config(&fresh(&zookeeper.url(), 100));
    let clients = modes.map(|mode| (zookeeper.open(config.clone()), claim("hot", mode)));
    for (store, claim) in &clients {
        one(store, Op::Join(claim.clone())).await;
        assert_eq!(store.changed().await, Wake::All);
    }
    clients
}

#[tokio::test]
async fn a_waiter_that_is_revoked_before_it_has_seen_its_grant_is_told() {
    let zookeeper = SINGLE.get().await;
    let [(holder, held), (next, due), _last] = three(&zookeeper, [Mode::Exclusive; 3]).await;
    one(&holder, Op::Withdraw(held)).await;
    assert_eq!(timeout(PATIENCE, next.changed()).await, Ok(Wake::Claims(vec![due.id])));
    let token = holder.inspect("hot").await.unwrap().holders[0].token.unwrap();
    assert_eq!(holder.revoke("hot", Target::Token(token)).await, Ok(true));
    one(&next, Op::Check(due.clone())).await;
    assert_eq!(one(&next, Op::Withdraw(due)).await, State::Revoked);
}

#[tokio::test]
async fn a_release_wakes_only_the_next_waiter_which_needs_no_request() {
    let zookeeper = SINGLE.get().await;
    let [(holder, held), (next, due), (last, late)] = three(&zookeeper, [Mode::Exclusive; 3]).await;
    one(&holder, Op::Withdraw(held)).await;
    assert_eq!(timeout(PATIENCE, next.changed()).await, Ok(Wake::Claims(vec![due.id])));
    assert!(matches!(one(&next, Op::Check(due.clone())).now_or_never(), Some(State::Held { .. })));
    // These replies come after any notice that the release and the grant have caused.
    next.inspect("hot").await.unwrap();
    last.inspect("hot").await.unwrap();
    assert_eq!(last.changed().now_or_never(), None);
    one(&next, Op::Withdraw(due)).await;
    assert_eq!(timeout(PATIENCE, last.changed()).await, Ok(Wake::Claims(vec![late.id])));
    assert!(matches!(one(&last, Op::Check(late)).now_or_never(), Some(State::Held { .. })));
}

#[tokio::test]
async fn a_waiter_or_reader_that_leaves_does_not_speak_for_those_ahead() {
    let zookeeper = SINGLE.get().await;
    for mode in [Mode::Exclusive, Mode::Shared] {
        let [_holder, (next, left), (last, late)] =
            three(&zookeeper, [mode, mode, Mode::Exclusive]).await;
        next.inspect("hot").await.unwrap();
        last.inspect("hot").await.unwrap();
        one(&next, Op::Withdraw(left)).await;
        assert_eq!(timeout(PATIENCE, last.changed()).await, Ok(Wake::Claims(vec![late.id])));
        assert!(matches!(one(&last, Op::Check(late)).await, State::Waiting { .. }), "{mode}");
    }
}

#[tokio::test]
async fn a_waiter_whose_node_was_deleted_by_hand_learns_of_it_before_any_renewal() {
    let zookeeper = SINGLE.get().await;
    let [(holder, held), (next, due), _last] = three(&zookeeper, [Mode::Exclusive; 3]).await;
    let (client, parent) =
        (zookeeper.client().await, format!("/{}/locks/hot", next.config().prefix()));
    let children = client.list_children(&parent).await.unwrap();
    let child = children.iter().find(|child| child.ends_with('1')).unwrap();
    client.delete(&format!("{parent}/{child}"), None).await.unwrap();
    one(&holder, Op::Withdraw(held)).await;
    loop {
        assert_eq!(timeout(PATIENCE, next.changed()).await, Ok(Wake::Claims(vec![due.id])));
        if one(&next, Op::Check(due.clone())).await == State::Gone {
            break;
        }
    }
}

#[tokio::test]
async fn a_claim_that_is_not_renewed_goes_while_its_session_lives() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 2));
    let store = zookeeper.open(config.clone());
    let claims = [claim("kept", Mode::Exclusive), claim("forgotten", Mode::Exclusive)];
    // Half a second of silence ends a connection under this lease, so ask again as the keeper does.
    let join = || async {
        let answers = join_all(&store, &claims).await;
        answers.iter().all(Result::is_ok).then(|| token(&answers[0]))
    };
    let kept = eventually("both are held", join).await;
    let renew = || async {
        assert_eq!(token(&Ok(store.renew(&claims[..1]).await.remove(0).ok()?)), kept);
        (zookeeper.stored(&config).await == 2).then_some(())
    };
    eventually("only the renewed claim and its parent are left", renew).await;
    let check = || async { store.apply(&[Op::Check(claims[1].clone())]).await.remove(0).ok() };
    assert_eq!(eventually("the store answers", check).await, State::Gone);
}
