//! Says where claims stand, and renews them.

use futures_util::FutureExt;
use futures_util::future::try_join;
use lock_core::Mode;
use lock_core::store::{Claim, Moment, State};

use super::connection::{Connection, Job};
use super::refresh::{ReadErrors, refresh};
use super::watch::update_watches;
use crate::error::{Result, connection_lost};
use crate::layout::Mark;
use crate::queue::{OwnedNodes, Reported};

/// The write extends the session's lease, and the reads find revoked and deleted nodes.
pub(crate) async fn renew(connection: &Connection, claims: &[Claim]) -> Result<Vec<Result<State>>> {
    let refreshed = refresh(connection, claims.iter().map(|claim| (claim, None)));
    let ((), errors) = try_join(connection.nodes.confirm_session(), refreshed).await?;
    let expires = Moment::now() + connection.nodes.session_timeout();
    let mut owned = connection.owned()?;
    let answers = claims.iter().map(|claim| {
        match owned.find(claim).and_then(|(view, index)| view.own(index)) {
            // This renewal was meant for an earlier node of a claim that is now joining again.
            Some(own) if own.reported == Reported::Nothing => return Err(connection_lost()),
            Some(own) if !own.is_revoked => own.expires = expires,
            _ => {}
        }
        claim_state(connection, &mut owned, claim, &errors)
    });
    let answers = answers.collect();
    update_watches(connection, &mut owned, claims.iter());
    Ok(answers)
}

/// The answer for a waiter whose node directly follows an exclusive one of the same client.
pub(super) fn behind(owned: &mut OwnedNodes, claim: &Claim, until: Moment) -> Option<State> {
    let (view, index) = owned.find(claim)?;
    let (ahead, node) = (view.nodes().get(index.checked_sub(1)?)?, view.nodes().get(index)?);
    let (own_ahead, own) = (ahead.own.as_ref()?, node.own.as_ref()?);
    // Without a listing, the view may lack a node between the two.
    let is_next = node.is_listed || node.info.sequence == ahead.info.sequence + 1;
    let hands_off = ahead.info.mode == Mode::Exclusive && own_ahead.id.has_same_client(claim.id);
    (is_next && hands_off).then_some(State::Behind {
        until,
        token: own.token?,
        predecessor: own_ahead.token?,
    })
}

/// Where a claim stands by the view of its queue. A new grant is also written to the node.
pub(super) fn claim_state(
    connection: &Connection,
    owned: &mut OwnedNodes,
    claim: &Claim,
    errors: &ReadErrors,
) -> Result<State> {
    let Some((view, index)) = owned.find(claim) else { return Ok(State::Gone) };
    if let Some(error) = errors.get(&claim.name) {
        return Err(error.clone());
    }
    let (nodes, is_granted) = (&connection.nodes, index < view.granted());
    let node = view.node_mut(index).ok_or_else(connection_lost)?;
    let own = node.own.as_mut().ok_or_else(connection_lost)?;
    let until = own.expires.min(nodes.lease.lock().until());
    if !is_granted && !own.is_revoked && own.reported != Reported::Granted {
        return Ok(State::Waiting { until, recheck: None });
    }
    own.reported = Reported::Granted;
    if own.is_revoked {
        return Ok(State::Revoked);
    }
    if !own.is_marked_held {
        (own.is_marked_held, own.version) = (true, Some(1));
        let path = nodes.settings.layout.node(&claim.name, &node.child);
        let data = Mark::Held.encode(nodes.settings.config.label());
        // The grant does not wait for this write. If it gets lost, the next renewal repeats it.
        let reply = nodes.driver.set_data(&path, &data, Some(0)).boxed();
        let _ = connection.jobs.send(Job::AwaitMark(claim.id, reply));
    }
    Ok(State::Held { token: own.token.ok_or_else(connection_lost)?, until })
}
