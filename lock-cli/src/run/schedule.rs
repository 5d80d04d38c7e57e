//! When the work is stopped, unless a renewal comes first.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The earliest that work is asked to stop before its deadline, however long the lease.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);

/// The earliest that it is killed before its deadline.
const LONGEST_MARGIN: Duration = Duration::from_secs(2);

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
    /// last fifth begins after an outage of a third of a lease, and the renewal that follows it.
    pub(super) fn before(deadline: Instant) -> Self {
        // In this order, a pause between the two readings makes the schedule early and not late.
        let (now, left) = (now(), deadline.saturating_duration_since(Instant::now()));
        let (notice, margin) = ((left / 5).min(LONGEST_NOTICE), (left / 10).min(LONGEST_MARGIN));
        Self { term: now + left - notice, kill: now + left - margin }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigterm_leaves_time_to_renew_after_an_outage_of_a_third_of_a_lease() {
        let (lease, start) = (Duration::from_secs(10), now());
        let left = lease * 9 / 10;
        let Schedule { term, .. } = Schedule::before(Instant::now() + left);
        // The outage begins as a renewal is due. Then come a retry, and the holder's next look.
        let renewed = lease / 3 + lease / 3 + Duration::from_millis(100) + left / 32;
        assert!(start + renewed < term);
    }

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
