//! Carries out a batch of operations.
//!
//! A batch takes four steps. The first is one transaction, and without contention it is the only
//! one that needs the server.
//!
//! 1. Delete the nodes of withdrawn claims, and create those of new claims.
//! 2. Read what the views of the queues cannot tell.
//! 3. Delete the new nodes that may not stay, and the parents that may now be empty.
//! 4. Answer from the views, and watch the nodes that the waiters wait for.

use std::mem;
use std::time::Duration;

use foldhash::HashSet;
use lock_core::store::{Moment, Op, State};

use super::answer::{behind, claim_state};
use super::connection::Connection;
use super::refresh::{ReadErrors, refresh};
use super::try_precheck::precheck_tries;
use super::watch::update_watches;
use super::writer::Writer;
use crate::error::Result;
use crate::nodes::Packing;
use crate::queue::{OwnedNodes, QueueView, Reported, slots_mismatch};

/// A claim that was held for less than this, about one commit, is unlikely to have a waiter.
const BRIEF_HOLD: Duration = Duration::from_millis(1);

/// With more operations than this, a batch's commits matter more than the delay of one hand-off.
const LARGE_BATCH: usize = 8;

/// Abandons the connection if a batch fails or is dropped. Only the next connection can find out
/// which of the batch's writes took effect.
struct AbandonOnDrop<'a>(&'a Connection);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

pub(crate) async fn apply(connection: &Connection, ops: &[Op]) -> Vec<Result<State>> {
    let unfinished = AbandonOnDrop(connection);
    let mut writer = Writer::new(connection);
    let run = async {
        write_nodes(connection, &mut writer, ops).await?;
        let claims = ops.iter().map(|op| (op.claim(), Some(op)));
        let errors = refresh(connection, claims).await?;
        accept_new_claims(&mut *connection.owned()?, &mut writer, ops, &errors);
        writer.finish().await?;
        mem::forget(unfinished);
        Ok((connection.owned()?, errors))
    };
    let mut result: Result<_> = run.await;
    let answer = |op: &Op| match (writer.answers.get(&op.claim().id), &mut result) {
        (Some(answer), _) if !matches!(op, Op::Check(_)) => answer.clone(),
        (_, Ok((owned, errors))) => match (op, claim_state(connection, owned, op.claim(), errors)?)
        {
            (Op::Join(claim), waiting @ State::Waiting { until, .. }) => {
                Ok(behind(owned, claim, until).unwrap_or(waiting))
            }
            (_, state) => Ok(state),
        },
        (_, Err(error)) => Err(error.clone()),
    };
    let answers = ops.iter().map(answer).collect();
    if let Ok((owned, _)) = &mut result {
        update_watches(connection, owned, ops.iter().map(Op::claim));
    }
    answers
}

async fn write_nodes(connection: &Connection, writer: &mut Writer<'_>, ops: &[Op]) -> Result<()> {
    let timeout = connection.nodes.session_timeout();
    plan_first_transaction(&mut *connection.owned()?, writer, ops, timeout);
    writer.commit(Packing::Together).await?;

    // What is left are the tries that found a queue, and each name's further claims.
    let mut left: Vec<&Op> = {
        let mut owned = connection.owned()?;
        ops.iter().filter(|op| needs_node(&mut owned, writer, op)).collect()
    };
    writer.answers.extend(precheck_tries(&connection.nodes, &left).await?);
    left.retain(|op| !writer.answers.contains_key(&op.claim().id));

    // A token is a transaction's id, so the claims of one name need separate transactions. The
    // first of them makes sure of the parent, so that none of the others fails and is overtaken.
    let mut names = HashSet::default();
    let (first, rest): (Vec<&Op>, Vec<&Op>) =
        left.into_iter().partition(|op| names.insert(&op.claim().name));
    for (ops, packing) in [(first, Packing::Together), (rest, Packing::Apart)] {
        for op in ops {
            writer.create(&*connection.owned()?, op, false);
        }
        writer.commit(packing).await?;
    }
    Ok(())
}

/// The first transaction has all withdrawals, and the first new claim of each name.
fn plan_first_transaction(
    owned: &mut OwnedNodes,
    writer: &mut Writer,
    ops: &[Op],
    session_timeout: Duration,
) {
    let mut joined = HashSet::default();
    for op in ops {
        let name = &op.claim().name;
        if needs_node(owned, writer, op) && joined.insert(name) {
            // A name with no view is probably free. A try on any other needs the pre-check.
            let seems_free = !owned.views.contains_key(name);
            if seems_free || matches!(op, Op::Join(_)) {
                writer.create(owned, op, seems_free);
            }
        }
    }
    // A holder does not see the waiters behind it, so it must guess whether it is the last. If it
    // deletes the parent too, it saves a commit when it is right, and delays a hand-off if not.
    let expiry_if_brief = Moment::now() + session_timeout - BRIEF_HOLD;
    let was_brief = |view: &mut QueueView| {
        view.nodes().front().is_some_and(|node| node.info.sequence == 0)
            && view.own(0).is_some_and(|own| own.expires > expiry_if_brief)
    };
    for op in ops {
        let Op::Withdraw(claim) = op else { continue };
        let seems_last = owned.views.get_mut(&claim.name).is_some_and(|view| {
            view.nodes().len() == 1 && (ops.len() > LARGE_BATCH || was_brief(view))
        });
        let with_parent = seems_last && !joined.contains(&claim.name);
        writer.delete(owned, claim, Ok(State::Withdrawn), with_parent);
    }
}

/// Whether `op` adds a claim that has neither a node nor an answer yet.
fn needs_node(owned: &mut OwnedNodes, writer: &Writer, op: &Op) -> bool {
    matches!(op, Op::Join(_) | Op::Try(_))
        && !writer.answers.contains_key(&op.claim().id)
        && owned.find(op.claim()).is_none()
}

/// Decides which of the nodes that this batch created may stay, and deletes the others.
fn accept_new_claims(owned: &mut OwnedNodes, writer: &mut Writer, ops: &[Op], errors: &ReadErrors) {
    for op in ops {
        let (Op::Join(claim) | Op::Try(claim)) = op else { continue };
        let Some((view, index)) = owned.find(claim) else { continue };
        let is_busy = matches!(op, Op::Try(_)) && index >= view.granted();
        if view.own(index).is_none_or(|own| own.reported != Reported::Nothing) {
            continue;
        }
        let ahead = view.nodes().range(..index).map(|node| node.info.mode);
        let refusal = match (errors.get(&claim.name), slots_mismatch(claim.mode, ahead)) {
            (Some(error), _) => Err(error.clone()),
            (_, Some(slots)) => Ok(State::Mismatch(slots)),
            _ if is_busy => Ok(State::Busy),
            _ => {
                view.own(index).into_iter().for_each(|own| own.reported = Reported::Queued);
                continue;
            }
        };
        writer.delete(owned, claim, refusal, false);
    }
}
