//! What is out of reach of a test through [`Locks`](crate::Locks).

use tokio::sync::oneshot;

use super::*;
use crate::store::{Op, State};
use crate::{Error, Mode, Token};

const HOUR: Duration = Duration::from_secs(3600);

fn claim(
    keeper: &mut Keeper,
    name: &Arc<str>,
    id: usize,
) -> oneshot::Receiver<Result<Outcome, Error>> {
    let (reply, outcome) = oneshot::channel();
    let claim = Claim { name: name.clone(), id: ClaimId(id as u128), mode: Mode::Shared };
    let caller = Caller { patience: Patience::Endless, queued: None, reply };
    keeper.receive(Message::Claim(claim, caller));
    outcome
}

fn answer(keeper: &mut Keeper, state: State) -> Vec<Op> {
    let ops = keeper.next_batch().unwrap();
    keeper.applied(&ops, keeper.now, vec![Ok(state); ops.len()]);
    ops
}

#[test]
fn a_claim_past_the_limit_is_refused_at_once_until_another_leaves() {
    let (mut keeper, name) = (Keeper::new(&Config::memory(), Moment::now()), "report".into());
    (0..MAX_CLAIMS).for_each(|id| drop(claim(&mut keeper, &name, id)));
    let refusal = claim(&mut keeper, &name, MAX_CLAIMS).try_recv().unwrap().err().unwrap();
    assert_eq!(
        refusal.to_string(),
        "no room for another claim on memory://: this client has 1000000 claims, which is the limit"
    );
    keeper.receive(Message::Withdraw(ClaimId(0), None));
    let waits = claim(&mut keeper, &name, MAX_CLAIMS + 1).try_recv().err();
    assert_eq!(waits, Some(oneshot::error::TryRecvError::Empty));
}

#[test]
fn a_late_renewal_of_an_expired_claim_does_not_end_the_grant_that_followed() {
    let (mut keeper, name) = (Keeper::new(&Config::memory(), Moment::now()), "report".into());
    let (sent, until) = (keeper.now, keeper.now + HOUR);
    let mut outcome = claim(&mut keeper, &name, 1);
    answer(&mut keeper, State::Waiting { until, recheck: None });
    keeper.wake(Wake::All);
    let late = keeper.next_renewal().unwrap();

    keeper.tick(sent + Duration::from_millis(1));
    keeper.wake(Wake::Claims(vec![ClaimId(1)]));
    answer(&mut keeper, State::Gone);
    let again = answer(&mut keeper, State::Held { token: Token::try_from(2_u64).unwrap(), until });
    assert!(matches!(again[..], [Op::Join(_)]));
    keeper.wake(Wake::All);
    keeper.renewed(&late, sent, vec![Ok(State::Gone)]);

    let Ok(Ok(Outcome::Granted(grant))) = outcome.try_recv() else { panic!("no grant") };
    assert_eq!(grant.loss(), None);
}

#[test]
fn a_claim_that_comes_back_with_another_token_is_lost() {
    let (mut keeper, name) = (Keeper::new(&Config::memory(), Moment::now()), "report".into());
    let until = keeper.now + HOUR;
    let held = |token: u64| State::Held { token: Token::try_from(token).unwrap(), until };
    let mut outcome = claim(&mut keeper, &name, 1);
    answer(&mut keeper, held(1));
    keeper.wake(Wake::Claims(vec![ClaimId(1)]));
    answer(&mut keeper, held(2));
    let Ok(Ok(Outcome::Granted(grant))) = outcome.try_recv() else { panic!("no grant") };
    assert_eq!(grant.loss(), Some(crate::Loss::Gone));
}

#[test]
fn one_hint_finds_a_thousand_granted_readers_in_a_few_batches() {
    let (mut keeper, name) = (Keeper::new(&Config::memory(), Moment::now()), "report".into());
    let until = keeper.now + HOUR;
    let mut outcomes: Vec<_> = (0..1000).map(|id| claim(&mut keeper, &name, id)).collect();
    while !keeper.ready.is_empty() {
        answer(&mut keeper, State::Waiting { until, recheck: None });
    }
    keeper.wake(Wake::Claims(vec![ClaimId(0)]));
    for _ in 0..12 {
        let Some(ops) = keeper.next_batch() else { break };
        let held = State::Held { token: Token::try_from(1_u64).unwrap(), until };
        keeper.applied(&ops, keeper.now, vec![Ok(held); ops.len()]);
    }
    assert!(outcomes.iter_mut().all(|end| matches!(end.try_recv(), Ok(Ok(Outcome::Granted(_))))));
}

#[test]
fn a_crowd_goes_in_halves_and_a_few_go_together() {
    for (names, sizes) in [(60, &[60][..]), (300, &[150, 150]), (3000, &[511; 4])] {
        let mut keeper = Keeper::new(&Config::memory(), Moment::now());
        (0..names).for_each(|id| drop(claim(&mut keeper, &id.to_string().into(), id)));
        let sent: Vec<_> = std::iter::from_fn(|| Some(keeper.next_batch()?.len())).collect();
        assert_eq!(sent, sizes);
        drop(claim(&mut keeper, &"late".into(), names));
        assert_eq!(keeper.next_batch().is_some(), sizes.len() == 1);
    }
}

#[test]
fn a_release_passes_a_backlog_of_new_claims_even_on_its_own_name() {
    let (mut keeper, name) = (Keeper::new(&Config::memory(), Moment::now()), "report".into());
    let until = keeper.now + HOUR;
    let _granted = claim(&mut keeper, &name, 0);
    answer(&mut keeper, State::Held { token: Token::try_from(1_u64).unwrap(), until });
    (1..5000).for_each(|id| drop(claim(&mut keeper, &id.to_string().into(), id)));
    drop(claim(&mut keeper, &name, 5000));
    keeper.receive(Message::Withdraw(ClaimId(0), None));

    let mut ops = Vec::new();
    while !keeper.ready.is_empty() {
        ops.extend(answer(&mut keeper, State::Waiting { until, recheck: None }));
    }
    let first: Vec<_> = ops[..3].iter().filter(|op| op.claim().name == name).collect();
    assert!(matches!(first[..], [Op::Join(_), Op::Withdraw(_)]));
    assert_eq!(ops.len(), 5001);
}

#[test]
fn endless_releases_leave_room_for_new_claims() {
    let mut keeper = Keeper::new(&Config::memory(), Moment::now());
    (0..5000).for_each(|id| drop(claim(&mut keeper, &id.to_string().into(), id)));
    let state = State::Waiting { until: keeper.now + HOUR, recheck: None };
    while !keeper.ready.is_empty() {
        answer(&mut keeper, state);
    }
    (0..5000).for_each(|id| keeper.receive(Message::Withdraw(ClaimId(id), None)));
    drop(claim(&mut keeper, &"report".into(), 5000));
    let batches = [(); 2].map(|()| keeper.next_batch().unwrap());
    assert!(batches.concat().iter().any(|op| matches!(op, Op::Join(_))));
}

#[test]
fn a_name_that_fills_every_batch_with_releases_lets_others_have_their_turn() {
    let (mut keeper, busy) = (Keeper::new(&Config::memory(), Moment::now()), "busy".into());
    let held = State::Held { token: Token::try_from(1_u64).unwrap(), until: keeper.now + HOUR };
    (0..300).for_each(|id| drop(claim(&mut keeper, &busy, id)));
    answer(&mut keeper, held);
    drop(claim(&mut keeper, &"report".into(), 300));
    let mut batches = (0..3).map(|round| {
        (round * 100..round * 100 + 100).for_each(|id| keeper.withdraw(ClaimId(id), None));
        answer(&mut keeper, held)
    });
    assert!(batches.any(|ops| ops.iter().any(|op| matches!(op, Op::Join(_)))));
}

#[test]
fn a_release_that_failed_still_passes_the_backlog() {
    let (mut keeper, name) = (Keeper::new(&Config::memory(), Moment::now()), "report".into());
    let held = State::Held { token: Token::try_from(1_u64).unwrap(), until: keeper.now + HOUR };
    drop(claim(&mut keeper, &name, 0));
    answer(&mut keeper, held);
    keeper.withdraw(ClaimId(0), None);
    let ops = keeper.next_batch().unwrap();
    keeper.applied(&ops, keeper.now, vec![Err(StoreError::Unavailable("reset".into()))]);
    (1..5000).for_each(|id| drop(claim(&mut keeper, &id.to_string().into(), id)));
    keeper.tick(keeper.now + back_off(0));
    assert!([(); 2].map(|()| keeper.next_batch().unwrap()).concat().contains(&ops[0]));
}
