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
use crate::pool::{Pool, PooledConnection, Purpose};
use crate::queue_head::{Admission, Position};
use crate::request::{Request, Snapshot};
use crate::{insert, packet};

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
    answer(pool, ops, Purpose::Batch).await
}

pub(crate) async fn renew(pool: &Pool, claims: &[Claim]) -> Vec<Answer> {
    let checks: Vec<Op> = claims.iter().cloned().map(Op::Check).collect();
    answer(pool, &checks, Purpose::Renewal).await
}

/// If a request fails, the operations that have no answer yet get its error.
async fn answer(pool: &Pool, ops: &[Op], purpose: Purpose) -> Vec<Answer> {
    let mut answers = vec![None; ops.len()];
    match send_batches(pool, ops, purpose, &mut answers).await.map_err(StoreError::from) {
        Ok(()) => answers.into_iter().flatten().collect(),
        Err(error) => {
            answers.into_iter().map(|answer| answer.unwrap_or_else(|| Err(error.clone()))).collect()
        }
    }
}

/// Sends the operations as one batch, or as several in turn if the server takes only small requests.
async fn send_batches(
    pool: &Pool,
    ops: &[Op],
    purpose: Purpose,
    mut answers: &mut [Option<Answer>],
) -> Result<(), Failure> {
    let (config, is_renewal) = (&pool.config, purpose == Purpose::Renewal);
    let mut connection = pool.get(purpose).await?;
    // The epoch record covers this client's lease only for claims that are made soon after a check.
    let may_grant = !is_renewal && ops.iter().any(|op| !matches!(op, Op::Withdraw(_)));
    if may_grant && connection.server.age() > config.lease() {
        connection.recheck().await?;
    }
    let bytes = |op: &Op| packet::operation_bytes(&op.claim().name);
    for ops in packet::split(ops, connection.server.max_packet, bytes) {
        let answers = answers.split_off_mut(..ops.len()).unwrap_or_default();
        Batch { config, ops, answers, is_renewal }.send_requests(&mut connection).await?;
    }
    Ok(())
}

struct Batch<'a> {
    config: &'a Config,
    ops: &'a [Op],
    /// The answer to each operation, once it is known.
    answers: &'a mut [Option<Answer>],
    is_renewal: bool,
}

/// An error while the store must grant nothing.
type Pause = Result<(), StoreError>;

impl<'a> Batch<'a> {
    async fn send_requests(
        &mut self,
        connection: &mut PooledConnection<'_>,
    ) -> Result<(), Failure> {
        let mut pause = connection.server.epoch.check_pause(self.config);
        let mut request = self.first_request(&pause);
        let mut sent = 0;
        while self.answers.iter().any(Option::is_none) {
            if sent < TIMED_REQUESTS {
                restart_time_limit();
            }
            sent += 1;
            let sending = request.send(connection, !self.is_renewal, self.config);
            let too_slow = |_| Failure::unavailable("it did not answer in time");
            let snapshot = timeout(self.request_limit(), sending).await.map_err(too_slow)??;
            if snapshot.is_current {
                request = self.next_request(snapshot, &pause);
            } else {
                connection.recheck().await?;
                pause = connection.server.epoch.check_pause(self.config);
                self.answer_withdrawals(&snapshot);
                request = self.first_request(&pause);
            }
        }
        Ok(())
    }

    /// The first request of a renewal answers the holders. A later one, made for a waiter, can be
    /// stuck on another client's row. It must fail before lock-core drops the call, and the holders'
    /// answers with it. For other calls, lock-core's own time limit is enough.
    fn request_limit(&self) -> Duration {
        if self.is_renewal { self.config.request_timeout() * 9 / 10 } else { Duration::MAX }
    }

    /// A withdrawal that was sent a second time would find its claim gone.
    fn answer_withdrawals(&mut self, snapshot: &Snapshot<'_>) {
        for (op, answer) in self.ops.iter().zip(self.answers.iter_mut()) {
            if let Op::Withdraw(claim) = op {
                answer.get_or_insert(Ok(withdrawal(claim, snapshot)));
            }
        }
    }

    /// The request that starts on the operations that have no answer yet. During a pause, joins and
    /// tries get that as their answer.
    fn first_request(&mut self, pause: &Pause) -> Request<'a> {
        let (mut request, mut new_claims) = (Request::default(), NewClaims::default());
        let ops = self.ops.iter().zip(self.answers.iter_mut());
        for (op, answer) in ops.filter(|(_, answer)| answer.is_none()) {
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
                (Op::Check(_), _) if self.is_renewal => request.renew.push(claim.id),
                (Op::Check(_), _) => request.read_queues.read(claim),
            }
            request.read_claim(op);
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
    fn next_request(&mut self, mut snapshot: Snapshot<'a>, pause: &Pause) -> Request<'a> {
        let (mut request, mut new_claims) = (Request::default(), NewClaims::default());
        // A queue decides nothing until its expired claims are deleted and it has been read again.
        for (name, head) in snapshot.queues.extract_if(|_, head| head.expired().next().is_some()) {
            request.delete_if_expired.extend(head.expired());
            request.read_queues.read_further(name, &head);
        }
        for (op, answer) in self.ops.iter().zip(self.answers.iter_mut()) {
            if answer.is_some() {
                continue;
            }
            let (claim, name) = (op.claim(), &*op.claim().name);
            match step(op, &snapshot, pause, self.is_renewal, self.config) {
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
            request.read_claim(op);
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

/// Decides what `op` needs next.
fn step(
    op: &Op,
    snapshot: &Snapshot<'_>,
    pause: &Pause,
    is_renewal: bool,
    config: &Config,
) -> Step {
    let answer = |state: State| Step::Answer(Ok(state));
    let claim = op.claim();
    let head = snapshot.queues.get(&*claim.name);
    let row = match (op, snapshot.claims.get(&claim.id)) {
        (Op::Withdraw(_), _) => return answer(withdrawal(claim, snapshot)),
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
        return Step::Delete;
    } else if row.is_revoked {
        return answer(State::Revoked);
    }
    let position = match head {
        _ if row.is_granted => Position::Granted,
        Some(head) => head.position(row),
        None => Position::Unknown,
    };
    match (position, pause) {
        (Position::Unknown, _) => Step::ReadQueue,
        (Position::Waiting(ahead), _) => answer(match (op, snapshot.predecessors.get(&claim.id)) {
            (Op::Join(_), Some(&predecessor)) => {
                State::Behind { until, token: row.token, predecessor }
            }
            _ => State::Polling { until, ahead },
        }),
        // The store may have lost the claim ahead, or the renewal that would have kept it alive.
        (Position::Granted, Err(paused)) if !is_renewal => Step::Answer(Err(paused.clone())),
        (Position::Granted, _) if row.is_granted => answer(State::Held { token: row.token, until }),
        (Position::Granted, Err(_)) => answer(State::Polling { until, ahead: 0 }),
        (Position::Granted, Ok(())) => Step::Grant(row.token),
    }
}

/// What became of a claim that the snapshot's request withdrew.
fn withdrawal(claim: &Claim, snapshot: &Snapshot<'_>) -> State {
    match snapshot.withdrawn.get(&claim.id) {
        Some(row) if row.is_expired() => State::Gone,
        Some(row) if row.is_revoked => State::Revoked,
        Some(_) => State::Withdrawn,
        None => State::Gone,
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
