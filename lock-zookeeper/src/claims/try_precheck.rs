//! Refuses the tries that are sure to fail, without creating nodes for them.
//!
//! The node of a failing try makes the tries behind it fail too. Without this check, many clients
//! that keep trying could keep each other from a lock that nobody holds.

use foldhash::{HashMap, HashSet};
use lock_core::Mode;
use lock_core::store::{Claim, ClaimId, Op, State};

use crate::error::Result;
use crate::layout::in_queue_order;
use crate::nodes::NodeClient;
use crate::queue::slots_mismatch;

/// Lists the queues that `new_claims` try, and returns the answers of the claims that they refuse.
pub(super) async fn precheck_tries(
    nodes: &NodeClient,
    new_claims: &[&Op],
) -> Result<Vec<(ClaimId, Result<State>)>> {
    let tries = new_claims.iter().filter(|op| matches!(op, Op::Try(_)));
    let names: HashSet<&str> = tries.map(|op| &*op.claim().name).collect();
    let parents = names.iter().map(|name| nodes.settings.layout.queue(name)).collect();
    let listings = nodes.children(parents).await?;
    let modes = listings.into_iter().map(|children| modes(children.unwrap_or_default()));
    let mut queues: HashMap<&str, Vec<Mode>> = names.into_iter().zip(modes).collect();
    let refusals = new_claims.iter().filter_map(|op| {
        let Claim { name, id, mode } = op.claim();
        let queue = queues.get_mut(&**name)?;
        let must_wait = || Mode::granted(queue.iter().chain([mode]).copied()) <= queue.len();
        match slots_mismatch(*mode, queue.iter().copied()) {
            Some(slots) => Some((*id, Ok(State::Mismatch(slots)))),
            None if matches!(op, Op::Try(_)) && must_wait() => Some((*id, Ok(State::Busy))),
            None => {
                queue.push(*mode);
                None
            }
        }
    });
    Ok(refusals.collect())
}

/// The modes of a queue's claims, without those that their clients are about to delete because
/// they have the wrong number of slots.
fn modes(children: Vec<String>) -> Vec<Mode> {
    let mut modes: Vec<Mode> = in_queue_order(children).map(|(info, _)| info.mode).collect();
    let semaphore = modes.iter().copied().find(|mode| matches!(mode, Mode::Slots(_)));
    modes.retain(|mode| mode.mismatch(semaphore).is_none());
    modes
}
