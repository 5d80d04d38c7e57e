//! Sends operations to `lua/alone.lua` and `lua/batch.lua`, and reads their answers.

use std::iter::repeat;
use std::time::Duration;

use foldhash::{HashSet, HashSetExt};
use lock_core::store::{Claim, Moment, Op, State, StoreError};
use lock_core::{Mode, Token};
use redis::{Cmd, RedisWrite, Value};

use crate::client::{Client, Reply};
use crate::error::{full, garbled, parse};
use crate::keys::Slot;
use crate::node::Lane;
use crate::recovery::{Verdict, millis};
use crate::script::BATCH;
use crate::settings::Kind;
use crate::wake::Wakes;

/// What a client that cannot publish gives as its id, so that those behind it poll.
const MUTE: &str = "-";

/// An operation as the script takes it.
#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    /// Its place in the batch.
    position: usize,
    pub kind: u8,
    pub claim: &'a Claim,
    group: Group,
}

/// The script takes operations in this order. It has a short way for each group but the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Withdrawals,
    Renewals,
    Joins,
    /// Checks, and whatever follows another operation on its name.
    Queued,
}

pub(crate) const RENEW: u8 = b'r';
pub(crate) const WITHDRAW: u8 = b'w';

impl<'a> Operation<'a> {
    pub(crate) fn of((position, op): (usize, &'a Op)) -> Self {
        let (kind, group) = match op {
            Op::Join(_) => (b'j', Group::Joins),
            Op::Try(_) => (b't', Group::Joins),
            Op::Check(_) => (b'c', Group::Queued),
            Op::Withdraw(_) => (WITHDRAW, Group::Withdrawals),
        };
        Self { position, kind, claim: op.claim(), group }
    }

    pub(crate) fn renewal((position, claim): (usize, &'a Claim)) -> Self {
        Self { position, kind: RENEW, claim, group: Group::Renewals }
    }
}

impl Client {
    /// One script call for the whole batch, or in Cluster for each slot.
    pub(crate) async fn batch(
        &self,
        lane: Lane,
        mut ops: Vec<Operation<'_>>,
        wakes: &Wakes,
    ) -> Vec<Result<State, StoreError>> {
        let (sent, deadline) = (Moment::now(), self.deadline());
        let mut names = HashSet::with_capacity(ops.len());
        for op in ops.iter_mut().filter(|op| !names.insert(&op.claim.name)) {
            op.group = Group::Queued;
        }
        ops.sort_by_key(|op| op.group);

        let mut states = Vec::with_capacity(ops.len());
        let calls = self.keys.by_slot(ops.into_iter().map(|it| (&*it.claim.name, it)));
        let replies = self
            .run(&BATCH, lane, &calls, &|call, slot, ops, verdict| {
                self.write_batch(call, slot, ops, verdict, sent);
            })
            .await;

        for (ops, reply) in replies {
            match reply.and_then(|reply| self.read_batch(reply, ops, sent, wakes)) {
                Ok(answers) => states.extend(ops.iter().zip(answers)),
                Err(error) => states.extend(ops.iter().zip(repeat(Err(error)))),
            }
        }
        self.retry_migrating(lane, &mut states, deadline).await;
        states.sort_by_key(|(op, _)| op.position);
        states.into_iter().map(|(_, state)| state).collect()
    }

    fn read_batch(
        &self,
        Reply { value, verdict, confirmed }: Reply,
        ops: &[Operation],
        sent: Moment,
        wakes: &Wakes,
    ) -> Result<Vec<Result<State, StoreError>>, StoreError> {
        // The next primary's pause may start right after `confirmed`.
        let limit = confirmed.unwrap_or(sent).min(sent) + self.settings.config.lease();
        let reader = Reader { sent, limit, verdict: &verdict, wakes };
        match value {
            Value::Int(ticket) => {
                let usual =
                    |it: &Operation| Value::Int(if it.kind == WITHDRAW { 0 } else { ticket });
                Ok(ops.iter().map(|op| reader.state(usual(op))).collect())
            }
            Value::Array(answers) if answers.len() == ops.len() => {
                Ok(answers.into_iter().map(|answer| reader.state(answer)).collect())
            }
            other => self.read::<Value>(other).and(Err(garbled())),
        }
    }

    fn write_batch(
        &self,
        command: &mut Cmd,
        slot: Slot,
        ops: &[Operation],
        verdict: &Verdict,
        sent: Moment,
    ) {
        let (keys, config) = (&self.keys, &self.settings.config);
        let marker = (self.settings.kind != Kind::Cluster).then(|| keys.marker(slot));
        command.arg(2 * ops.len() + 1 + usize::from(marker.is_some()));
        for Operation { claim, .. } in ops {
            command.arg(keys.lock(&claim.name));
        }
        for Operation { claim, .. } in ops {
            command.arg(keys.queue(slot, &claim.name));
        }
        command.arg(keys.ticket(slot)).arg(marker);

        let kinds: Vec<u8> = ops.iter().map(|op| op.kind).collect();
        let client = if verdict.may_publish { &self.id } else { MUTE };
        command.arg(kinds);
        for group in [Group::Withdrawals, Group::Renewals, Group::Joins] {
            command.arg(ops.partition_point(|op| op.group <= group));
        }
        command.arg(millis(config.lease())).arg(client).arg(config.label());
        command.arg(keys.channel("")).arg(&verdict.history).arg(&verdict.marker);
        command.arg(verdict.resume).arg(verdict.unfit.is_some()).arg(verdict.given >= sent);
        for Operation { claim: Claim { id, mode, .. }, .. } in ops {
            match mode {
                Mode::Exclusive => command.write_arg_fmt(format_args!("{id} exclusive")),
                Mode::Shared => command.write_arg_fmt(format_args!("{id} shared")),
                Mode::Slots(slots) => command.write_arg_fmt(format_args!("{id} {slots}")),
            }
        }
    }
}

/// What the answers of one call are read against.
struct Reader<'a> {
    sent: Moment,
    /// No lease is trusted beyond this.
    limit: Moment,
    verdict: &'a Verdict,
    wakes: &'a Wakes,
}

impl Reader<'_> {
    fn state(&self, answer: Value) -> Result<State, StoreError> {
        let token = |ticket: i64| Token::try_from(ticket).map_err(|_| garbled());
        let (word, number, lease_left): (String, i64, u64) = match answer {
            Value::Int(0) => return Ok(State::Withdrawn),
            Value::Int(ticket) => {
                return Ok(State::Held { token: token(ticket)?, until: self.limit });
            }
            answer => parse(answer)?,
        };
        let until = self.limit.min(self.sent + Duration::from_millis(lease_left));
        let span = u64::try_from(number).ok().map(Duration::from_millis);
        match word.as_str() {
            "held" => Ok(State::Held { token: token(number)?, until }),
            "waiting" => Ok(State::Waiting { until, recheck: Some(self.wakes.recheck(span)) }),
            "busy" => Ok(State::Busy),
            "mismatch" => number.try_into().map(State::Mismatch).map_err(|_| garbled()),
            "revoked" => Ok(State::Revoked),
            "gone" => Ok(State::Gone),
            "paused" => Err(StoreError::Paused(span.unwrap_or_default())),
            "unfit" => Err(self.verdict.unfit.clone().unwrap_or_else(garbled)),
            "full" => Err(full()),
            _ => Err(garbled()),
        }
    }
}
