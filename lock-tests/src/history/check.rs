//! The promises, as pure functions of a history.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{History, Party};
use crate::worker::{Access, Ending, Grant};

/// A grant, and the last time at which its guard said that it was held.
///
/// Both ends err inwards, so the guard was held throughout however its process was delayed.
pub(super) type Span = (Grant, Duration);

/// A broken promise.
#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// These guards were all held when the last of them began.
    Overlap(Vec<(Grant, Duration)>),
    /// The second grant is exclusive and later than the first, but its token is not greater.
    TokenFell(Grant, Grant),
    /// The register took a write under the second grant after one under the first, a newer one.
    StaleWrite(Grant, Grant),
    /// After the fault that struck at this time, these had no grant.
    Stalled(Duration, Vec<Party>),
    /// A worker met an error that no fault explains.
    Failed(String),
    /// A worker ended although no fault had killed it.
    Died(Ending),
    /// So many workers still waited for a lock, long after all had been told to finish.
    Unfinished(usize),
    /// The store kept so many keys, nodes or rows when nobody had a claim.
    LeftOver(usize),
}

impl History {
    /// Every promise that this history breaks.
    pub fn violations(&self) -> Vec<Violation> {
        let mut found: Vec<_> = self.deaths.iter().cloned().map(Violation::Died).collect();
        for spans in self.spans().values() {
            let overlaps = crowds(spans).filter(|crowd| !may_share(crowd));
            found.extend(
                overlaps.map(|crowd| Violation::Overlap(crowd.into_iter().cloned().collect())),
            );
            found.extend(falling_tokens(spans));
        }
        found.extend(self.accepted.values().flat_map(|writes| stale_writes(writes)));
        let stalls = self.faults.iter().filter(|fault| !fault.awaited.is_empty());
        found.extend(stalls.map(|fault| Violation::Stalled(fault.struck, fault.awaited.clone())));
        found.extend(self.failures.iter().cloned().map(Violation::Failed));
        found.extend((self.unfinished() > 0).then(|| Violation::Unfinished(self.unfinished())));
        found.extend((self.left_over > 0).then_some(Violation::LeftOver(self.left_over)));
        found
    }

    /// Each name's guards, in the order in which they began.
    pub(super) fn spans(&self) -> BTreeMap<&str, Vec<Span>> {
        let mut names = BTreeMap::<&str, Vec<Span>>::new();
        for (grant, &until) in &self.guards {
            names.entry(&grant.name).or_default().push((grant.clone(), until));
        }
        names.values_mut().for_each(|spans| spans.sort_by_key(|(grant, _)| grant.from));
        names
    }
}

/// For each guard, all that were held when it began, with itself last.
pub(super) fn crowds(spans: &[Span]) -> impl Iterator<Item = Vec<&Span>> {
    spans.iter().scan(Vec::new(), |held: &mut Vec<&Span>, span| {
        held.retain(|(_, until)| *until >= span.0.from);
        held.push(span);
        Some(held.clone())
    })
}

fn may_share(crowd: &[&Span]) -> bool {
    let access = crowd[0].0.access;
    let room = match access {
        Access::Exclusive => 1,
        Access::Shared => usize::MAX,
        Access::Slots(slots) => slots as usize,
    };
    crowd.len() <= room && crowd.iter().all(|(grant, _)| grant.access == access)
}

fn falling_tokens(spans: &[Span]) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut highest: Option<&Grant> = None;
    for (grant, _) in spans {
        match highest {
            Some(earlier) if grant.token <= earlier.token => {
                if grant.access == Access::Exclusive {
                    found.push(Violation::TokenFell(earlier.clone(), grant.clone()));
                }
            }
            _ => highest = Some(grant),
        }
    }
    found
}

/// Goes by when the writers were granted, and not by the tokens that the register trusted.
fn stale_writes(accepted: &[Grant]) -> impl Iterator<Item = Violation> {
    let stale = accepted.windows(2).filter(|pair| pair[1].from < pair[0].from);
    stale.map(|pair| Violation::StaleWrite(pair[0].clone(), pair[1].clone()))
}
