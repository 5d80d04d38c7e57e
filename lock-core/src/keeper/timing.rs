//! When things are due, as pure functions of the lease and of what the store has said.

use std::time::Duration;

use crate::store::{MAX_BATCH, Moment};

/// How long a call that does not wait is retried: enough to replace a stale connection.
pub(crate) const BRIEF_RETRY: Duration = Duration::from_millis(200);

/// How much longer than that a first request may take to fail, and still be repeated.
pub(super) const SLOW_FIRST_REQUEST: Duration = Duration::from_secs(2);

/// How long the store has, at a caller's timeout, to confirm that the lock is busy.
pub(crate) const TIMEOUT_GRACE: Duration = Duration::from_millis(500);

/// The gap between polls of a waiter that is next, just after its queue has moved.
const FASTEST_POLL: Duration = Duration::from_micros(250);
/// What each further claim ahead of a waiter adds to that gap.
const POLL_PER_CLAIM: Duration = Duration::from_micros(1500);
/// The gap for a queue that stands still. It keeps an idle client under 50 requests a second.
const SLOWEST_POLL: Duration = Duration::from_millis(24);
/// A waiter with so many claims ahead is far back, and may poll up to this many times less often
/// still. A hundred processes that all polled at the usual rate would use up a small server.
const FAR_BACK: u32 = 8;
const FAR_BACK_FACTOR: u32 = 8;

/// How long to wait after so many failures. The cap bounds the delay after the store's return.
pub(crate) fn back_off(failures: u32) -> Duration {
    Duration::from_millis(5 << failures.min(5))
}

/// When a holder stops trusting a lease. That is a tenth early, in case the clocks drift apart.
pub(super) fn holder_deadline(sent: Moment, until: Moment) -> Moment {
    until - (until.since(sent) / 10 + Duration::from_millis(2))
}

/// When to repeat a renewal that failed.
pub(super) fn renewal_retry(now: Moment, lease: Duration) -> Moment {
    now + (lease / 40).min(Duration::from_millis(100))
}

/// When to renew a claim that the store, asked at `sent`, has promised to keep `until` then.
///
/// That is after a third of the confirmed time. If the store confirms less than a whole lease, as
/// ZooKeeper does, it is as early as a sixth, which leaves more time to outlast an outage.
pub(super) fn next_renewal(sent: Moment, until: Moment, lease: Duration) -> Moment {
    let confirmed = until.since(sent);
    let spare = confirmed.saturating_sub(lease * 2 / 3);
    sent + spare.clamp(confirmed / 6, confirmed / 3)
}

/// How long to wait before polling a queue that has stood still for `unchanged`.
///
/// The gap adds about a sixteenth to a hold of any length, and waiters further back can wait
/// longer. The slowest polls of all `names` fall on one beat, counted from when the client
/// started, so that they share their batches.
pub(super) fn poll_gap(
    unchanged: Duration,
    ahead: u32,
    names: usize,
    client_age: Duration,
) -> Duration {
    let gap = (unchanged / 16).max(POLL_PER_CLAIM * ahead.saturating_sub(1)).max(FASTEST_POLL);
    if gap < SLOWEST_POLL {
        return gap;
    }
    let beat = SLOWEST_POLL * (1 + names / MAX_BATCH) as u32;
    let most_beats = if ahead >= FAR_BACK { FAR_BACK_FACTOR } else { 1 };
    let beats = ((unchanged / 8).div_duration_f64(beat) as u32).clamp(1, most_beats);
    beat * beats - Duration::from_nanos((client_age.as_nanos() % beat.as_nanos()) as u64)
}
