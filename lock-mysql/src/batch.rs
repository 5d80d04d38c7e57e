//! Answers the operations of one call to `apply` or `renew`.
//!
//! The first request withdraws, renews and joins, and reads the result. That answers a release, a
//! holder's renewal, a join of a free name and a waiter's poll. For the other operations, [`Step`]
//! says what the next request must do, until each has its answer.

use std::time::Duration;

use foldhash::HashMap;
use lock_core::store::{Claim, Op, State, StoreError, restart_time_limit};
use lock_core::{Config, Token};
use tokio::time::timeout;

use crate::failure::Failure;
use crate::insert;
use crate::pool::{Pool, Purpose};
use crate::queue_head::{Admission, Position};
use crate::request::{Request, Snapshot};

/// How many requests of a call get a time limit of their own. A call that needs more keeps losing
/// races with other clients, and must end at some time.
const TIMED_REQUESTS: usize = 6;

pub(crate) type Answer = Result<State, StoreError>;

/// What an operation needs next.
enum Step {
    Answer(Answer),
    /// The claim's queue has not been read, or not far enough.
    ReadQueue,
    /// The claim has expired, and must be deleted before it counts as gone.
    Delete,
    /// The claim is at the head of its queue, but its grant is not recorded.
    Grant(Token),
    Add,
}

pub(crate) async fn apply(pool: &Pool, ops: &[Op]) -> Vec<Answer> {
    // lock-core's own time limit is enough.
    Batch::new(&pool.config, ops, Duration::MAX).answer(pool, Purpose::Batch).await
}

pub(crate) async fn renew(pool: &Pool, claims: &[Claim]) -> Vec<Answer> {
    let checks: Vec<Op> = claims.iter().cloned().map(Op::Check).collect();
    // The first request answers the holders. A later one, made for a waiter, can be stuck on another
    // client's row. It must fail before lock-core drops the call, and the holders' answers with it.
    let request_limit = pool.config.request_timeout() * 9 / 10;
    Batch::new(&pool.config, &checks, request_limit).answer(pool, Purpose::Renewal).await
}

struct Batch<'a> {
    config: &'a Config,
    ops: &'a [Op],
    /// The answer to each operation, once it is known.
    answers: Vec<Option<Answer>>,
    request_limit: Duration,
}

impl<'a> Batch<'a> {
    fn new(config: &'a Config, ops: &'a [Op], request_limit: Duration) -> Self {
        Self { config, ops, answers: vec![None; ops.len()], request_limit }
    }

    /// If a request fails, the operations that have no answer yet get its error.
    async fn answer(mut self, pool: &Pool, purpose: Purpose) -> Vec<Answer> {
        let error = match self.send_requests(pool, purpose).await {
            Ok(()) => return self.answers.into_iter().flatten().collect(),
            Err(failure) => StoreError::from(failure),
        };
        self.answers
            .into_iter()
            .map(|answer| answer.unwrap_or_else(|| Err(error.clone())))
            .collect()
    }

    async fn send_requests(&mut self, pool: &Pool, purpose: Purpose) -> Result<(), Failure> {
        let mut connection = pool.get(purpose).await?;
        let pause = connection.server.epoch.check_pause(self.config);
        let mut request = match purpose {
            Purpose::Renewal => self.first_renewal_request(),
            _ => self.first_request(&pause),
        };
        let mut sent = 0;
        while self.answers.iter().any(Option::is_none) {
            if sent < TIMED_REQUESTS {
                restart_time_limit();
            }
            sent += 1;
            let snapshot = timeout(self.request_limit, request.send(&mut connection, self.config));
            let too_slow = |_| Failure::unavailable("it did not answer in time");
            request = self.next_request(snapshot.await.map_err(too_slow)??, &pause);
        }
        Ok(())
    }

    fn first_renewal_request(&self) -> Request<'a> {
        let ids: Vec<_> = self.ops.iter().map(|op| op.claim().id).collect();
        Request { renew: ids.clone(), read_claims: ids, ..Request::default() }
    }

    /// `pause` is an error while the store must grant nothing. Joins and tries get it as their answer.
    fn first_request(&mut self, pause: &Result<(), StoreError>) -> Request<'a> {
        let (mut request, mut new_claims) = (Request::default(), NewClaims::default());
        for (op, answer) in self.ops.iter().zip(&mut self.answers) {
            let claim = op.claim();
            match (op, pause) {
                (Op::Withdraw(_), _) => {
                    request.withdraw.push(claim);
                    continue;
                }
                (Op::Join(_) | Op::Try(_), Err(paused)) => {
                    *answer = Some(Err(paused.clone()));
                    continue;
                }
                (Op::Join(_) | Op::Try(_), Ok(())) => new_claims.push(op),
                (Op::Check(_), _) => request.read_queues.read(claim),
            }
            request.read_claims.push(claim.id);
        }
        for ops in new_claims.0.into_values() {
            // A try reads its queue first, so that a refusal costs no commit.
            match ops.iter().find(|op| matches!(op, Op::Try(_))) {
                Some(op) => request.read_queues.read(op.claim()),
                None => request.add.extend(insert::plan(&ops, None)),
            }
        }
        request
    }

    /// Answers the operations that `snapshot` decides, and returns the request for the others.
    fn next_request(
        &mut self,
        mut snapshot: Snapshot<'a>,
        pause: &Result<(), StoreError>,
    ) -> Request<'a> {
        let (mut request, mut new_claims) = (Request::default(), NewClaims::default());
        // A queue decides nothing until its expired claims are deleted and it has been read again.
        for (name, head) in snapshot.queues.extract_if(|_, head| head.expired().next().is_some()) {
            request.delete_if_expired.extend(head.expired());
            request.read_queues.read_further(name, &head);
        }
        for (op, answer) in self.ops.iter().zip(&mut self.answers) {
            if answer.is_some() {
                continue;
            }
            let (claim, name) = (op.claim(), &*op.claim().name);
            match step(op, &snapshot, pause, self.config) {
                // An earlier operation of this batch has yet to add the claim.
                Step::Answer(Ok(State::Gone)) if request.read_claims.contains(&claim.id) => {}
                // One is about to add a semaphore claim of another size, so this will be a mismatch.
                Step::Answer(Ok(State::Busy)) if new_claims.contradict(claim) => {}
                Step::Answer(known) => {
                    *answer = Some(known);
                    continue;
                }
                Step::ReadQueue => match snapshot.queues.get(name) {
                    Some(head) => request.read_queues.read_further(name, head),
                    None => request.read_queues.read(claim),
                },
                Step::Delete => request.delete_if_expired.push(claim.id),
                Step::Grant(token) => request.grant.push((claim.id, token)),
                Step::Add => new_claims.push(op),
            }
            request.read_claims.push(claim.id);
        }
        for (name, ops) in new_claims.0 {
            // A name's new claims keep their order, so none is added while another needs a read.
            if !request.read_queues.contains(name) {
                request.add.extend(insert::plan(&ops, snapshot.queues.get(name)));
                ops.iter().for_each(|op| request.read_queues.read(op.claim()));
            }
        }
        request
    }
}

/// Decides what `op` needs next. `pause` is an error while the store must grant nothing.
fn step(op: &Op, snapshot: &Snapshot<'_>, pause: &Result<(), StoreError>, config: &Config) -> Step {
    let answer = |state: State| Step::Answer(Ok(state));
    let claim = op.claim();
    let head = snapshot.queues.get(&*claim.name);
    let row = match (op, snapshot.claims.get(&claim.id)) {
        (Op::Withdraw(_), _) => {
            return answer(match snapshot.withdrawn.get(&claim.id) {
                Some(row) if row.is_expired() => State::Gone,
                Some(row) if row.is_revoked => State::Revoked,
                Some(_) => State::Withdrawn,
                None => State::Gone,
            });
        }
        (Op::Check(_), None) => return answer(State::Gone),
        (Op::Join(_) | Op::Try(_), None) => {
            return match head.map(|head| head.admission(claim.mode, matches!(op, Op::Join(_)))) {
                Some(Admission::Allowed) => Step::Add,
                Some(Admission::Refused(refusal)) => answer(refusal),
                Some(Admission::Unknown) | None => Step::ReadQueue,
            };
        }
        (_, Some(row)) => row,
    };
    let until = snapshot.sent + row.lease_left.min(config.lease());
    if row.is_expired() {
        Step::Delete
    } else if row.is_revoked {
        answer(State::Revoked)
    } else if row.is_granted {
        answer(State::Held { token: row.token, until })
    } else {
        match (head.map_or(Position::Unknown, |head| head.position(row)), pause) {
            (Position::Unknown, _) => Step::ReadQueue,
            (Position::Waiting(ahead), _) => answer(State::Polling { until, ahead }),
            (Position::Granted, Ok(())) => Step::Grant(row.token),
            // The claim ahead may have expired only because the store lost its renewal.
            (Position::Granted, Err(paused)) => Step::Answer(Err(paused.clone())),
        }
    }
}

/// The joins and tries that are ready to be added, by name and in the order of the batch.
#[derive(Default)]
struct NewClaims<'a>(HashMap<&'a str, Vec<&'a Op>>);

impl<'a> NewClaims<'a> {
    fn push(&mut self, op: &'a Op) {
        self.0.entry(&op.claim().name).or_default().push(op);
    }

    fn contradict(&self, claim: &Claim) -> bool {
        let ops = self.0.get(&*claim.name).into_iter().flatten();
        claim.mode.mismatch(ops.map(|op| op.claim().mode)).is_some()
    }
}
