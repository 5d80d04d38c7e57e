//! When the work is stopped, unless a renewal comes first.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The earliest that work is asked to stop before its deadline, however long the lease.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);

/// Two times on the clock of [`now`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Schedule {
    pub term: Duration,
    pub kill: Duration,
}

/// The time since boot, which all processes share and which goes on during a suspend.
pub(super) fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Schedule {
    /// For work that must be gone by `deadline`.
    ///
    /// It goes by the time that is left, since a store may grant less than the URL's lease. The
    /// last quarter begins after a renewal that timed out has had its second try.
    pub(super) fn before(deadline: Instant) -> Self {
        // In this order, a pause between the two readings makes the schedule early and not late.
        let (now, left) = (now(), deadline.saturating_duration_since(Instant::now()));
        let notice = (left / 4).min(LONGEST_NOTICE);
        Self { term: now + left - notice, kill: now + left - notice * 2 / 5 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_signals_come_in_order_and_before_the_deadline() {
        for left in [9, 86_400].map(Duration::from_secs) {
            let start = now();
            let Schedule { term, kill } = Schedule::before(Instant::now() + left);
            assert!(
                start + left / 2 < term
                    && term < kill
                    && kill + left.min(LONGEST_NOTICE) / 10 < now() + left
            );
            assert!(kill - term < LONGEST_NOTICE);
        }
    }
}
