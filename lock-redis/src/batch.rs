//! Turns a batch of operations into calls of the batch script, and reads the answers.
//!
//! `lua/batch_start.lua` describes the script's arguments and answers.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::{Claim, Moment, Op, State, StoreError};
use lock_core::{Mode, Token};
use redis::{Cmd, RedisWrite, Value};

use crate::client::{Calls, Client, Reply};
use crate::error::{memory_full, migrating, parse, parse_script_reply, unexpected_reply};
use crate::keys::Slot;
use crate::migration;
use crate::script::{BATCH, CLUSTER_BATCH, millis};
use crate::server_check::ServerCheck;
use crate::settings::{Kind, Settings};

/// A client that may not publish gives this in place of its id, so that the waiters behind it poll.
const CANNOT_PUBLISH: &str = "-";

/// An [`Op`] or a renewal.
#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    action: Action,
    claim: &'a Claim,
}

/// Each value is the letter by which the script knows the action.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Action {
    Withdraw = b'w',
    Join = b'j',
    Try = b't',
    Check = b'c',
    Renew = b'r',
}

impl<'a> Operation<'a> {
    pub(crate) fn renewal(claim: &'a Claim) -> Self {
        Self { action: Action::Renew, claim }
    }
}

impl<'a> From<&'a Op> for Operation<'a> {
    fn from(op: &'a Op) -> Self {
        let action = match op {
            Op::Withdraw(_) => Action::Withdraw,
            Op::Join(_) => Action::Join,
            Op::Try(_) => Action::Try,
            Op::Check(_) => Action::Check,
        };
        Self { action, claim: op.claim() }
    }
}

/// The operations of one script call, each with its position in the batch.
type Group<'a> = Vec<(usize, Operation<'a>)>;

/// Carries out `ops` in one script call, or in a Cluster in one for each slot.
pub(crate) async fn run(
    client: &Client,
    ops: Vec<Operation<'_>>,
) -> Vec<Result<State, StoreError>> {
    let (settings, sent) = (&*client.settings, Moment::now());
    let numbered = ops.iter().enumerate().map(|(position, op)| (&*op.claim.name, (position, *op)));
    let groups = settings.keys.by_slot(numbered);
    let calls = Calls {
        script: if settings.kind == Kind::Cluster { &CLUSTER_BATCH } else { &BATCH },
        recheck_if_before: Some(sent - settings.config.lease()),
        is_batch: true,
        arguments: &|command, slot, group, check| write_call(command, settings, slot, group, check),
    };

    let mut states = Vec::with_capacity(ops.len());
    for (group, reply) in client.call_each(&groups, &calls).await {
        let answers = reply.and_then(|reply| read_reply(reply, settings, group.len(), sent));
        let answers = answers.unwrap_or_else(|error| vec![Err(error); group.len()]);
        states.extend(group.iter().map(|(position, _)| *position).zip(answers));
    }
    states.sort_by_key(|(position, _)| *position);
    let mut states: Vec<_> = states.into_iter().map(|(_, state)| state).collect();
    retry_migrating(client, &ops, &mut states).await;
    states
}

fn write_call(
    command: &mut Cmd,
    settings: &Settings,
    slot: Slot,
    group: &Group,
    check: &ServerCheck,
) {
    let Settings { keys, config, client_id, .. } = settings;
    let claims = || group.iter().map(|(_, op)| op.claim);
    command.arg(2 + 2 * group.len()).arg(keys.ledger(slot)).arg(keys.last_token(slot));
    claims().for_each(|claim| _ = command.arg(keys.lock(&claim.name)));
    claims().for_each(|claim| _ = command.arg(keys.queue(slot, &claim.name)));

    let actions: Vec<u8> = group.iter().map(|(_, op)| op.action as u8).collect();
    let client = if check.may_publish { client_id } else { CANNOT_PUBLISH };
    command.arg(actions).arg(millis(config.lease()));
    command.arg(client).arg(config.label()).arg(keys.channel(""));
    command.arg(&check.known_epoch).arg(millis(check.epoch.pause_left(config)));
    command.arg(settings.is_strict()).arg(check.unfit.is_some());
    for Claim { id, mode, .. } in claims() {
        match mode {
            Mode::Exclusive => command.write_arg_fmt(format_args!("{id} exclusive")),
            Mode::Shared => command.write_arg_fmt(format_args!("{id} shared")),
            Mode::Slots(slots) => command.write_arg_fmt(format_args!("{id} {slots}")),
        }
    }
}

fn read_reply(
    Reply { value, check, confirmed, is_subscribed }: Reply,
    settings: &Settings,
    count: usize,
    sent: Moment,
) -> Result<Vec<Result<State, StoreError>>, StoreError> {
    // Under Sentinel, the next primary's pause may have started right after `confirmed`.
    let latest_end = confirmed.unwrap_or(sent).min(sent) + settings.config.lease();
    let token = |number: i64| Token::try_from(number).map_err(|_| unexpected_reply());
    let held = |number: i64, until| Ok(State::Held { token: token(number)?, until });
    let read_answer = |answer| {
        let (word, number, lease_left, ahead): (String, i64, u64, i64) = match answer {
            Value::Int(0) => return Ok(State::Withdrawn),
            Value::Int(token) => return held(token, latest_end),
            answer => parse(answer)?,
        };
        let until = latest_end.min(sent + Duration::from_millis(lease_left));
        let span = Duration::from_millis(number.max(0).unsigned_abs());
        match word.as_str() {
            "held" => held(number, until),
            "waiting" if is_subscribed => Ok(State::Waiting { until, recheck: Some(span) }),
            "waiting" | "polling" => {
                Ok(State::Polling { until, ahead: ahead.try_into().unwrap_or(0) })
            }
            "behind" => {
                Ok(State::Behind { until, token: token(number)?, predecessor: token(ahead)? })
            }
            "busy" => Ok(State::Busy),
            "mismatch" => number.try_into().map(State::Mismatch).map_err(|_| unexpected_reply()),
            "revoked" => Ok(State::Revoked),
            "gone" => Ok(State::Gone),
            "paused" => Err(StoreError::Paused(span)),
            "unfit" => Err(check.unfit.clone().unwrap_or_else(unexpected_reply)),
            "full" => Err(memory_full()),
            _ => Err(unexpected_reply()),
        }
    };
    match value {
        Value::Array(answers) if answers.len() == count => {
            Ok(answers.into_iter().map(read_answer).collect())
        }
        other => parse_script_reply::<Value>(other, settings).and(Err(unexpected_reply())),
    }
}

/// Sends the renewals and withdrawals that a migrating slot has refused once more, one by one.
async fn retry_migrating(
    client: &Client,
    ops: &[Operation<'_>],
    states: &mut [Result<State, StoreError>],
) {
    let mut retries = Vec::new();
    for (op, state) in ops.iter().zip(states) {
        let was_refused = state.as_ref().is_err_and(|error| *error == migrating());
        if was_refused && matches!(op.action, Action::Renew | Action::Withdraw) {
            retries.push(async move {
                let renew = op.action == Action::Renew;
                if let Some(new) = migration::renew_or_withdraw(client, op.claim, renew).await {
                    *state = Ok(new);
                }
            });
        }
    }
    join_all(retries).await;
}
