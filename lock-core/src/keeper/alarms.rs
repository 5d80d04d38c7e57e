//! The keeper's timers, as plain data.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::store::{ClaimId, Moment};

/// What to do at some moment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Alarm {
    /// End the wait of the claim's caller.
    WaitTimeout(ClaimId),
    /// Withdraw the holder, which has reached its `max_hold` or was revoked.
    HoldEnd(ClaimId),
    /// Check this claim, which is the client's first waiter on its name.
    Recheck(ClaimId),
    /// Send the name's failed operations again.
    Retry(Arc<str>),
}

/// Each alarm is set for at most one moment.
#[derive(Default)]
pub(super) struct Alarms {
    by_time: BTreeSet<(Moment, Alarm)>,
    times: HashMap<Alarm, Moment>,
}

impl Alarms {
    pub(super) fn set(&mut self, alarm: Alarm, at: Moment) {
        self.clear(alarm.clone());
        self.times.insert(alarm.clone(), at);
        self.by_time.insert((at, alarm));
    }

    pub(super) fn clear(&mut self, alarm: Alarm) {
        if !self.times.is_empty()
            && let Some(at) = self.times.remove(&alarm)
        {
            self.by_time.remove(&(at, alarm));
        }
    }

    pub(super) fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|&(at, _)| at)
    }

    pub(super) fn pop_due(&mut self, now: Moment) -> Option<Alarm> {
        self.next().filter(|&at| at <= now)?;
        let (_, alarm) = self.by_time.pop_first()?;
        self.times.remove(&alarm);
        Some(alarm)
    }
}
