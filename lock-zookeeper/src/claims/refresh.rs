//! Updates the views of queues with as few reads as it takes to learn where claims stand.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use lock_core::store::{Claim, Op, StoreError};
use lock_core::{Mode, Token};

use super::connection::Connection;
use crate::error::Result;
use crate::layout::Mark;
use crate::nodes::{Found, Read};
use crate::queue::{OwnedNodes, QueueView, Reported};

/// The names whose nodes the server refused to read, and why.
pub(super) type ReadErrors = HashMap<Arc<str>, StoreError>;

/// How much of a queue to read, from the least to the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    #[default]
    Nothing,
    /// The nodes that block this client's first waiter.
    Blockers,
    /// All nodes ahead of that waiter.
    AllAhead,
    Listing,
}

/// What one read is for.
enum Query {
    Node(Box<str>),
    Listing { generation: u32 },
}

/// Updates the views for `claims`. Each comes with its operation, unless it is being renewed.
pub(super) async fn refresh<'a>(
    connection: &Connection,
    claims: impl Iterator<Item = (&'a Claim, Option<&'a Op>)>,
) -> Result<ReadErrors> {
    let mut queries: Vec<(&Arc<str>, Query)> = Vec::new();
    // For each name, the least that must be read, and the most that has been.
    let mut extents: HashMap<&Arc<str>, (Extent, Extent)> = HashMap::default();
    for (claim, op) in claims {
        let mut owned = connection.owned()?;
        let Some((view, index)) = owned.find(claim) else { continue };
        let Some(node) = view.nodes().get(index) else { continue };
        let Some(own) = &node.own else { continue };
        // A new grant that the view shows needs no read. The node lasts as long as its session,
        // and the session's lease covers that.
        if own.reported != Reported::Granted && own.token.is_some() && index < view.granted() {
            continue;
        }
        queries.push((&claim.name, Query::Node(node.child.clone())));
        let (least, _) = extents.entry(&claim.name).or_default();
        // Whether a new try or semaphore claim may stay depends on the queue as it is now.
        let may_be_refused = matches!(op, Some(Op::Try(_))) || matches!(claim.mode, Mode::Slots(_));
        if own.reported == Reported::Nothing && may_be_refused {
            *least = Extent::Listing;
        }
    }

    // A reply can show that more must be read, as when a blocker turns out to be gone.
    let (layout, mut errors) = (&connection.nodes.settings.layout, ReadErrors::default());
    loop {
        for (&name, (least, done)) in &mut extents {
            let owned = connection.owned()?;
            let Some(view) = owned.views.get(name) else { continue };
            let (extent, range) = what_to_read(view);
            let extent = extent.max(*least);
            if extent <= *done {
                continue;
            }
            *done = extent;
            if extent == Extent::Listing {
                queries.push((name, Query::Listing { generation: view.generation }));
            } else {
                let others = view.nodes().range(range).filter(|node| node.own.is_none());
                queries.extend(others.map(|node| (name, Query::Node(node.child.clone()))));
            }
        }
        if queries.is_empty() {
            return Ok(errors);
        }
        let reads = queries.iter().map(|(name, query)| match query {
            Query::Node(child) => Read::Data(layout.node(name, child)),
            Query::Listing { .. } => Read::Children(layout.queue(name)),
        });
        let found = connection.nodes.read(reads.collect()).await?;
        let mut owned = connection.owned()?;
        for ((name, query), found) in queries.drain(..).zip(found) {
            if let Err(error) = record(&mut owned, name, query, found) {
                errors.insert(name.clone(), error);
            }
        }
    }
}

/// What to read to learn whether this client's first waiter is granted.
fn what_to_read(view: &QueueView) -> (Extent, Range<usize>) {
    let Some(waiter) = view.first_waiter() else { return (Extent::Nothing, 0..0) };
    let (nodes, blockers) = (view.nodes(), view.blockers(waiter));
    if !blockers.is_empty() && nodes.range(blockers.clone()).all(|node| node.own.is_some()) {
        (Extent::Nothing, 0..0)
    } else if !nodes.range(..=waiter).rev().all(|node| node.is_listed) {
        (Extent::Listing, 0..0)
    } else if nodes.range(blockers.clone()).all(|node| node.own.is_some() || node.watch.is_some()) {
        (Extent::Blockers, blockers)
    } else {
        (Extent::AllAhead, 0..waiter)
    }
}

/// Records what a read found. Another client's node that may not be read stays in the view.
fn record(owned: &mut OwnedNodes, name: &str, query: Query, found: Result<Found>) -> Result<()> {
    match (query, found) {
        (Query::Listing { generation }, found) => {
            owned.apply_listing(name, generation, found?.children());
        }
        (Query::Node(child), Ok(Found::Nothing)) => owned.remove_child(name, &child),
        (Query::Node(child), found) => {
            let view = owned.views.get_mut(name);
            if let Some(own) = view.and_then(|view| view.own(view.find_child(&child)?))
                && let Found::Data(data, stat) = found?
            {
                own.token = Token::try_from(stat.czxid).ok();
                match Mark::decode(&data, &stat).0 {
                    Mark::Queued => own.is_marked_held = false,
                    Mark::Held => (own.is_marked_held, own.version) = (true, Some(stat.version)),
                    Mark::Revoked(_) => own.is_revoked = true,
                }
            }
        }
    }
    Ok(())
}
