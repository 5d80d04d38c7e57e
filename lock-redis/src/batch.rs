//! Sends operations to `lua/batch.lua`, and reads its answers.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::{Claim, Moment, Op, State, StoreError};
use lock_core::{Mode, Token};
use redis::{Cmd, RedisWrite, Value};
use tokio::time::timeout_at;

use crate::client::{Calls, Client, Reply};
use crate::error::{full, garbled, migrating, parse};
use crate::keys::Slot;
use crate::node::Lane;
use crate::recovery::{Verdict, millis};
use crate::script::BATCH;
use crate::settings::Kind;
use crate::wake::Wakes;

/// What a client that cannot publish gives as its id, so that those behind it poll.
const MUTE: &str = "-";

/// An operation as the script takes it: a letter for its kind, and its claim.
pub(crate) struct Request<'a>(u8, &'a Claim);

impl<'a> Request<'a> {
    pub(crate) fn of(op: &'a Op) -> Self {
        match op {
            Op::Join(claim) => Self(b'j', claim),
            Op::Try(claim) => Self(b't', claim),
            Op::Check(claim) => Self(b'c', claim),
            Op::Withdraw(claim) => Self(b'w', claim),
        }
    }

    pub(crate) fn renewal(claim: &'a Claim) -> Self {
        Self(b'r', claim)
    }
}

impl Client {
    /// One script call for the whole batch, or in Cluster for each slot.
    pub(crate) async fn batch(
        &self,
        lane: Lane,
        requests: Vec<Request<'_>>,
        wakes: &Wakes,
    ) -> Vec<Result<State, StoreError>> {
        let (sent, deadline) = (Moment::now(), self.deadline());
        let groups = self.keys.by_slot(requests.iter().map(|request| &*request.1.name));
        let slots: Vec<Slot> = groups.iter().map(|(slot, _)| *slot).collect();
        let arguments = &|group: usize, verdict: &Verdict, command: &mut Cmd| {
            if let Some((slot, positions)) = groups.get(group) {
                let requests: Vec<_> =
                    positions.iter().filter_map(|&at| requests.get(at)).collect();
                self.write_batch(*slot, &requests, verdict, command);
            }
        };
        let replies = self.run(Calls { script: &BATCH, lane, slots: &slots, arguments }).await;

        let mut states = Vec::with_capacity(requests.len());
        for ((_, positions), reply) in groups.iter().zip(replies) {
            let read = reply.and_then(|Reply { value, verdict, confirmed }| {
                let answers = match value {
                    Value::Array(answers) if answers.len() == positions.len() => answers,
                    other => return self.read::<Value>(other).and(Err(garbled())),
                };
                let lease = self.settings.config.lease();
                // The next primary's pause may start right after `confirmed`.
                let limit = confirmed.map_or(sent, |confirmed| confirmed.min(sent)) + lease;
                Ok((answers, Reader { sent, limit, verdict, wakes }))
            });
            match read {
                Ok((answers, reader)) => states
                    .extend(positions.iter().zip(answers.into_iter().map(|a| reader.state(a)))),
                Err(error) => states.extend(positions.iter().map(|at| (at, Err(error.clone())))),
            }
        }
        states.sort_by_key(|(position, _)| **position);
        let mut states: Vec<_> = states.into_iter().map(|(_, state)| state).collect();

        let stranded = requests.iter().zip(&mut states).filter(|(Request(kind, _), state)| {
            state.as_ref().is_err_and(|error| *error == migrating()) && b"rw".contains(kind)
        });
        let mut rescues = Vec::new();
        for (Request(_, claim), state) in stranded {
            rescues.push(async move {
                if let Ok(Some(rescued)) =
                    timeout_at(deadline, self.during_migration(lane, claim)).await
                {
                    *state = Ok(rescued);
                }
            });
        }
        join_all(rescues).await;
        states
    }

    fn write_batch(&self, slot: Slot, requests: &[&Request], verdict: &Verdict, command: &mut Cmd) {
        let (keys, config) = (&self.keys, &self.settings.config);
        let marker = (self.settings.kind != Kind::Cluster).then(|| keys.marker(slot));
        command.arg(2 * requests.len() + 1 + usize::from(marker.is_some()));
        for Request(_, claim) in requests {
            command.arg(keys.lock(&claim.name));
        }
        for Request(_, claim) in requests {
            command.arg(keys.queue(slot, &claim.name));
        }
        command.arg(keys.ticket(slot)).arg(marker);

        let kinds: Vec<u8> = requests.iter().map(|request| request.0).collect();
        let client = if verdict.may_publish { &self.id } else { MUTE };
        command.arg(kinds).arg(millis(config.lease())).arg(client).arg(config.label());
        command.arg(keys.channel("")).arg(&verdict.history).arg(&verdict.marker);
        command.arg(verdict.resume).arg(verdict.unfit.is_some());
        for Request(_, Claim { id, mode, .. }) in requests {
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
    verdict: std::sync::Arc<Verdict>,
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
            "paused" => Err(StoreError::Recovering(span.unwrap_or_default())),
            "unfit" => Err(self.verdict.unfit.clone().unwrap_or_else(garbled)),
            "full" => Err(full()),
            _ => Err(garbled()),
        }
    }
}
