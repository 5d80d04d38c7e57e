//! Sends a batch of operations to `fencelock_apply`, and reads its answers.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use lock_core::store::{Claim, Moment, Op, State, StoreError};
use lock_sql::encoding::{Hex, list, slots};
use lock_sql::pool::Purpose;
use lock_sql::stripes::{self, STRIPES};
use parking_lot::Mutex;

use crate::client::{Client, Needs};
use crate::connection::{bytea, decode};
use crate::epoch::DEADLINE;
use crate::listener::Listener;

pub(crate) type Answer = Result<State, StoreError>;

/// What `fencelock_apply` calls an operation, and the claim that it is about.
pub(crate) type Step<'a> = (&'static str, &'a Claim);

const WITHDRAW: &str = "withdraw";

#[derive(Default)]
pub(crate) struct Batches {
    pub listener: Listener,
    /// Until when a batch that has failed may still be waiting for a stripe in the server.
    in_doubt_until: Mutex<Option<Moment>>,
}

impl Batches {
    pub(crate) async fn apply(&self, client: &Client, ops: &[Op]) -> Vec<Answer> {
        let kind = |op: &Op| match op {
            Op::Withdraw(_) => WITHDRAW,
            Op::Join(_) => "join",
            Op::Try(_) => "try",
            Op::Check(_) => "check",
        };
        let steps: Vec<Step> = ops.iter().map(|op| (kind(op), op.claim())).collect();
        let (leaving, others) =
            steps.split_at(steps.partition_point(|(kind, _)| *kind == WITHDRAW));
        let needs = if others.is_empty() { Needs::Nothing } else { Needs::NoPause };
        let mut answers = self.run(client, Purpose::Batch, needs, &steps).await;
        match answers.first().cloned() {
            Some(paused @ Err(StoreError::Paused(_))) => {
                answers = self.run(client, Purpose::Batch, Needs::Nothing, leaving).await;
                answers.resize(ops.len(), paused);
            }
            Some(Err(StoreError::Unavailable(_))) => {
                *self.in_doubt_until.lock() = Some(Moment::now() + DEADLINE)
            }
            _ => {}
        }
        answers
    }

    /// Carries out the steps in one request, and gives an answer for each.
    pub(crate) async fn run(
        &self,
        client: &Client,
        purpose: Purpose,
        needs: Needs,
        steps: &[Step<'_>],
    ) -> Vec<Answer> {
        if steps.is_empty() {
            return Vec::new();
        }
        let mut sorted: Vec<(usize, Step)> = steps.iter().copied().enumerate().collect();
        sorted.sort_by_key(|&(_, (kind, claim))| (kind != WITHDRAW, &claim.name));
        let (places, sorted): (Vec<usize>, Vec<Step>) = sorted.into_iter().unzip();
        let was_listening = self.listener.is_listening();
        let reply =
            client.request(purpose, needs, &self.call(client, &sorted, !was_listening)).await;
        let (text, sent) =
            match reply.and_then(|(rows, sent)| Ok((decode::<(String,)>(&rows)?.pop(), sent))) {
                Ok((text, sent)) => (text.unwrap_or_default().0, sent),
                Err(error) => return vec![Err(error); steps.len()],
            };
        // A waiter can count on a notification only if the client was listening all along.
        let polls = !(was_listening && self.listener.is_listening());
        let mut answers: Vec<_> = places.into_iter().zip(text.split(',')).collect();
        answers.sort_unstable_by_key(|(place, _)| *place);
        let unknown =
            || StoreError::Unfit("its function fencelock_apply is not this release's".into());
        let answers: Vec<_> =
            answers.iter().map(|(_, text)| parse(text, sent, polls).ok_or_else(unknown)).collect();
        if answers.iter().any(|answer| matches!(answer, Ok(State::Polling { .. }))) {
            self.listener.start();
        }
        answers
    }

    fn call(&self, client: &Client, sorted: &[Step], polls: bool) -> String {
        let (config, channel) = (client.config(), self.listener.channel);
        let (prefix, label, lease) =
            (config.prefix(), bytea(config.label()), config.lease().as_micros());
        let (leaving, others) =
            sorted.split_at(sorted.partition_point(|(kind, _)| *kind == WITHDRAW));
        // A join whose connection broke may be waiting for any stripe. Its withdrawal must not pass it.
        let stripes: BTreeSet<u32> =
            if !leaving.is_empty() && *self.in_doubt_until.lock() > Some(Moment::now()) {
                (0..STRIPES).collect()
            } else {
                sorted.iter().map(|(_, claim)| stripes::of(prefix, &claim.name)).collect()
            };
        let names = others
            .chunk_by(|(_, a), (_, b)| a.name == b.name)
            .flat_map(|group| group.iter().enumerate());
        let names = names.map(|(place, (_, claim))| {
            fmt::from_fn(move |f| {
                if place == 0 {
                    write!(f, r"\\x{}", Hex(&*claim.name))
                } else {
                    f.write_str("NULL")
                }
            })
        });
        let ids = |steps: &[Step]| list(steps.iter().map(|(_, claim)| claim.id));
        let (kinds, modes) = (
            others.iter().map(|(kind, _)| kind),
            others.iter().map(|(_, claim)| slots(claim.mode)),
        );
        let arrays =
            [list(stripes), ids(leaving), list(kinds), list(names), ids(others), list(modes)];
        let arrays = list(arrays.map(|items| format!("$${{{items}}}$$")));
        format!(
            "SELECT fencelock_apply('{prefix}', {channel}, {label}, {lease}, {polls}, {arrays})"
        )
    }
}

/// Reads one answer, such as `held 10000 42`. Its spans of time are in milliseconds.
fn parse(answer: &str, sent: Moment, polls: bool) -> Option<State> {
    let mut words = answer.split(' ');
    let (state, mut number) = (words.next()?, || words.next()?.parse::<u64>().ok());
    let span = |millis: u64| Some(Duration::from_millis(u32::try_from(millis).ok()?.into()));
    Some(match state {
        "held" => State::Held { until: sent + span(number()?)?, token: number()?.try_into().ok()? },
        "waiting" => match (sent + span(number()?)?, number()?.try_into().ok()?) {
            (until, ahead) if polls => State::Polling { until, ahead },
            (until, _) => State::Waiting { until, recheck: Some(span(number()?)?) },
        },
        "behind" => State::Behind {
            until: sent + span(number()?)?,
            token: number()?.try_into().ok()?,
            predecessor: number()?.try_into().ok()?,
        },
        "mismatch" => State::Mismatch(number()?.try_into().ok()?),
        "busy" => State::Busy,
        "revoked" => State::Revoked,
        "withdrawn" => State::Withdrawn,
        "gone" => State::Gone,
        _ => return None,
    })
}
