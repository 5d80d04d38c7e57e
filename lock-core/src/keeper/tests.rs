//! What is out of reach of a test through [`Locks`](crate::Locks).

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::answers::Answers;
use super::requests::Batch;
use super::state::{Keeper, MAX_CLAIMS};
use super::*;
use crate::runtime::{Process, Runtime};
use crate::store::{Claim, ClaimId, Moment, Op, State, StoreError, Wake};
use crate::{Error, MemoryStore, Mode, Token};

const HOUR: Duration = Duration::from_secs(3600);

fn keeper() -> Keeper {
    let runtime = Runtime::background(Process::current()).unwrap();
    Keeper::new(Arc::new(MemoryStore::new()), runtime, Moment::now())
}

fn claim(keeper: &mut Keeper, name: &str, id: usize) -> oneshot::Receiver<Result<Outcome, Error>> {
    let (reply, outcome) = oneshot::channel();
    let claim = Claim { name: name.into(), id: ClaimId(id as u128), mode: Mode::Shared };
    let caller = Caller { wait: WaitPolicy::Forever, queued: None, reply };
    keeper.receive(Message::Claim(claim, caller));
    outcome
}

fn withdraw(keeper: &mut Keeper, id: usize) {
    keeper.receive(Message::Withdraw(ClaimId(id as u128), Confirmation::default()));
}

fn held(token: u64) -> State {
    State::Held { token: Token::try_from(token).unwrap(), until: Moment::now() + HOUR }
}

fn waiting() -> State {
    State::Waiting { until: Moment::now() + HOUR, recheck: None }
}

fn answers(result: Result<State, StoreError>, count: usize) -> Answers {
    Answers { results: vec![result; count], took: Duration::ZERO }
}

fn reply(keeper: &mut Keeper, batch: Batch, result: Result<State, StoreError>) -> Vec<Op> {
    let ops = batch.ops.clone();
    keeper.batch_answered(batch, answers(result, ops.len()));
    ops
}

/// Answers the next batch, and returns its operations. There are none if there is no batch.
fn answer(keeper: &mut Keeper, state: State) -> Vec<Op> {
    keeper.next_batch().map(|batch| reply(keeper, batch, Ok(state))).unwrap_or_default()
}

fn answer_all(keeper: &mut Keeper, state: State) -> Vec<Op> {
    let batches = std::iter::repeat_with(|| answer(keeper, state));
    batches.take_while(|ops| !ops.is_empty()).flatten().collect()
}

#[test]
fn a_claim_past_the_limit_is_refused_at_once_until_another_leaves() {
    let mut keeper = keeper();
    (0..MAX_CLAIMS).for_each(|id| drop(claim(&mut keeper, "report", id)));
    let refusal = claim(&mut keeper, "report", MAX_CLAIMS).try_recv().unwrap().err().unwrap();
    assert_eq!(
        refusal.to_string(),
        "no room for another claim on memory://: this client has 1000000 claims, which is the limit"
    );
    withdraw(&mut keeper, 0);
    let waits = claim(&mut keeper, "report", MAX_CLAIMS + 1).try_recv().err();
    assert_eq!(waits, Some(oneshot::error::TryRecvError::Empty));
}

#[test]
fn a_late_renewal_of_an_expired_claim_does_not_end_the_grant_that_followed() {
    let mut keeper = keeper();
    let mut outcome = claim(&mut keeper, "report", 1);
    answer(&mut keeper, waiting());
    keeper.wake(Wake::All);
    let late = keeper.next_renewal().unwrap();

    keeper.wake(Wake::Claims(vec![ClaimId(1)]));
    answer(&mut keeper, State::Gone);
    assert!(matches!(answer(&mut keeper, held(2))[..], [Op::Join(_)]));
    keeper.wake(Wake::All);
    keeper.renewal_answered(&late, answers(Ok(State::Gone), 1));

    let Ok(Ok(Outcome::Granted(grant))) = outcome.try_recv() else { panic!("no grant") };
    assert_eq!(grant.loss(), None);
}

#[test]
fn a_claim_that_comes_back_with_another_token_is_lost() {
    let mut keeper = keeper();
    let mut outcome = claim(&mut keeper, "report", 1);
    answer(&mut keeper, held(1));
    keeper.wake(Wake::Claims(vec![ClaimId(1)]));
    answer(&mut keeper, held(2));
    let Ok(Ok(Outcome::Granted(grant))) = outcome.try_recv() else { panic!("no grant") };
    assert_eq!(grant.loss(), Some(crate::Loss::Gone));
}

#[test]
fn a_hint_that_overtakes_the_answer_to_a_join_is_not_lost() {
    let mut keeper = keeper();
    drop(claim(&mut keeper, "report", 1));
    let join = keeper.next_batch().unwrap();
    keeper.wake(Wake::Claims(vec![ClaimId(1)]));
    reply(&mut keeper, join, Ok(waiting()));
    assert!(matches!(answer(&mut keeper, held(1))[..], [Op::Check(_)]));
}

#[test]
fn one_hint_finds_a_thousand_granted_readers_in_a_few_batches() {
    let mut keeper = keeper();
    let mut outcomes: Vec<_> = (0..1000).map(|id| claim(&mut keeper, "report", id)).collect();
    answer_all(&mut keeper, waiting());
    keeper.wake(Wake::Claims(vec![ClaimId(0)]));
    (0..12).for_each(|_| drop(answer(&mut keeper, held(1))));
    assert!(outcomes.iter_mut().all(|end| matches!(end.try_recv(), Ok(Ok(Outcome::Granted(_))))));
}

#[test]
fn under_load_two_batches_are_in_flight_unless_a_backlog_fills_more() {
    for (names, sizes) in [(5, &[5; 4][..]), (100, &[100; 2]), (3000, &[511; 4])] {
        let (mut keeper, mut sent) = (keeper(), Vec::new());
        for first in (0..6).map(|round| round * names) {
            (first..first + names).for_each(|id| drop(claim(&mut keeper, &id.to_string(), id)));
            sent.extend(std::iter::from_fn(|| Some(keeper.next_batch()?.ops.len())));
        }
        assert_eq!(sent, sizes);
    }
}

#[test]
fn a_batch_has_withdrawals_then_joins_then_checks() {
    let mut keeper = keeper();
    for (id, name) in ["a", "a", "b", "b"].into_iter().enumerate() {
        drop(claim(&mut keeper, name, id));
    }
    answer(&mut keeper, waiting());
    for (name, join, leave) in [("a", 4, 0), ("b", 5, 2)] {
        drop(claim(&mut keeper, name, join));
        withdraw(&mut keeper, leave);
    }
    let ops = answer(&mut keeper, waiting());
    let ids: Vec<_> = ops.iter().map(|op| op.claim().id.0).collect();
    assert_eq!(ids, [0, 2, 4, 5, 1, 3]);
    use Op::{Check, Join, Withdraw};
    assert!(matches!(ops[..], [Withdraw(_), Withdraw(_), Join(_), Join(_), Check(_), Check(_)]));
}

#[test]
fn a_release_passes_a_backlog_of_new_claims_on_its_own_name() {
    let mut keeper = keeper();
    let _granted = claim(&mut keeper, "report", 0);
    answer(&mut keeper, held(1));
    (1..5000).for_each(|id| drop(claim(&mut keeper, "report", id)));
    withdraw(&mut keeper, 0);
    assert!(matches!(answer(&mut keeper, waiting())[0], Op::Withdraw(_)));
}

#[test]
fn a_release_passes_a_backlog_of_new_claims_on_other_names() {
    let mut keeper = keeper();
    let _granted = claim(&mut keeper, "report", 0);
    answer(&mut keeper, held(1));
    (1..5000).for_each(|id| drop(claim(&mut keeper, &id.to_string(), id)));
    drop(claim(&mut keeper, "report", 5000));
    withdraw(&mut keeper, 0);

    let ops = answer_all(&mut keeper, waiting());
    assert!(matches!(&ops[..2], [Op::Withdraw(_), Op::Join(join)] if &*join.name == "report"));
    assert_eq!(ops.len(), 5001);
}

#[test]
fn releases_and_new_claims_take_turns() {
    let mut keeper = keeper();
    (0..5000).for_each(|id| drop(claim(&mut keeper, &id.to_string(), id)));
    answer_all(&mut keeper, waiting());
    (0..5000).for_each(|id| withdraw(&mut keeper, id));
    (5000..10_000).for_each(|id| drop(claim(&mut keeper, &id.to_string(), id)));
    let is_release =
        [(); 4].map(|()| matches!(keeper.next_batch().unwrap().ops[0], Op::Withdraw(_)));
    assert_eq!(is_release, [true, false, true, false]);
}

#[test]
fn a_name_that_fills_every_batch_with_releases_lets_others_have_their_turn() {
    let mut keeper = keeper();
    (0..300).for_each(|id| drop(claim(&mut keeper, "busy", id)));
    answer(&mut keeper, held(1));
    drop(claim(&mut keeper, "report", 300));
    let mut batches = (0..3).map(|round| {
        (round * 100..round * 100 + 100).for_each(|id| withdraw(&mut keeper, id));
        answer(&mut keeper, held(1))
    });
    assert!(batches.any(|ops| ops.iter().any(|op| matches!(op, Op::Join(_)))));
}

#[test]
fn a_release_that_failed_is_in_the_next_batch_despite_a_backlog() {
    let mut keeper = keeper();
    drop(claim(&mut keeper, "report", 0));
    answer(&mut keeper, held(1));
    withdraw(&mut keeper, 0);
    let release = keeper.next_batch().unwrap();
    let release = reply(&mut keeper, release, Err(StoreError::Unavailable("reset".into())));
    (1..5000).for_each(|id| drop(claim(&mut keeper, &id.to_string(), id)));
    answer(&mut keeper, waiting());
    keeper.tick(keeper.now + back_off(0));
    assert_eq!(keeper.next_batch().unwrap().ops, release);
}
