//! Each name's requests, and whose turn it is to send them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Keeper;
use super::alarms::Alarm;
use super::record::Phase;
use crate::store::ClaimId;

/// This client's waiters and unsent requests on one name. A name with neither has no line.
///
/// It is in one batch at a time, which keeps its calls in order.
#[derive(Default)]
pub(super) struct Line {
    /// The claims that wait in the store, in the store's order.
    pub waiters: BTreeMap<u64, ClaimId>,
    /// How many of the first waiters are worth a check.
    pub checks: usize,
    /// The claims with a request to send.
    pub unsent: VecDeque<ClaimId>,
    /// Whether a withdrawal may be among them.
    pub has_release: bool,
    pub turn: Turn,
    pub failures: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Turn {
    #[default]
    Idle,
    Ready,
    Releasing,
    /// It is in a batch, or rests after a failure.
    Taken,
}

impl Keeper {
    /// Has the claim's next request sent.
    pub(super) fn send_next(&mut self, id: ClaimId) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let is_new = !std::mem::replace(&mut record.in_line, true);
        let (name, leaves) = (record.claim.name.clone(), matches!(record.phase, Phase::Leaving(_)));
        self.lines.entry(name.clone()).or_default();
        self.update_line(&name, |line| {
            line.unsent.extend(is_new.then_some(id));
            line.has_release |= leaves;
        });
    }

    /// Changes a line. Then it waits for its turn if it has something to send, or goes if it is empty.
    pub(super) fn update_line(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Line)) {
        let Some(line) = self.lines.get_mut(name) else { return };
        change(line);
        match line.turn {
            Turn::Idle | Turn::Ready if line.has_release => {
                line.turn = Turn::Releasing;
                self.releasing.push_back(name.clone());
            }
            Turn::Idle if line.checks > 0 || !line.unsent.is_empty() => {
                line.turn = Turn::Ready;
                self.ready.push_back(name.clone());
            }
            Turn::Idle if line.waiters.is_empty() => {
                self.lines.remove(name);
                self.alarms.clear(Alarm::Recheck(name.clone()));
            }
            _ => {}
        }
    }

    /// Takes the next line that waits for its turn, among those with or without a release.
    pub(super) fn next_line(&mut self, releases: bool) -> Option<Arc<str>> {
        loop {
            let name = if releases { &mut self.releasing } else { &mut self.ready }.pop_front()?;
            // A line that has moved to the other queue leaves its name behind.
            if let Some(line) = self.lines.get_mut(&name)
                && matches!(line.turn, Turn::Ready | Turn::Releasing)
            {
                line.turn = Turn::Taken;
                return Some(name);
            }
        }
    }
}
