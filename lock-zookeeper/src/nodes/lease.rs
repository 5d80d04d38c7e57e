//! How long the session is sure to live.
//!
//! Every request is a heartbeat. Only the leader expires a session, a timeout T after it last
//! heard of it. But a follower answers reads by itself, and tells the leader which sessions it has
//! heard from only every half tick, which is at most T/4. So an answered heartbeat proves nothing
//! until a write that was sent T/4 later has been committed. That shows that the follower was
//! still connected to the leader when its report was due.

use std::collections::VecDeque;
use std::time::Duration;

use lock_core::store::Moment;

pub(crate) struct SessionLease {
    timeout: Duration,
    /// The leader is known to have heard of the session at this moment or later.
    proven: Moment,
    unproven: VecDeque<Heartbeat>,
    pub last_answer: Moment,
}

struct Heartbeat {
    sent: Moment,
    /// When the follower's report is due. It counts from the answer, as the request may be slow.
    reported: Moment,
}

impl SessionLease {
    /// The leader itself opens or resumes a session, so `dialed_at` needs no proof.
    pub(super) fn new(timeout: Duration, dialed_at: Moment) -> Self {
        Self { timeout, proven: dialed_at, unproven: VecDeque::new(), last_answer: dialed_at }
    }

    pub(crate) fn until(&self) -> Moment {
        self.proven + self.timeout
    }

    /// Records an answered request as a heartbeat, unless it follows the last one closely.
    pub(super) fn answered(&mut self, sent: Moment, now: Moment) {
        self.last_answer = now;
        let newest = self.unproven.back().map_or(self.proven, |beat| beat.sent);
        if sent < newest + self.timeout / 64 {
            return;
        }
        // An idle client writes nothing. Its next write needs only the newest reported heartbeat.
        while self.unproven.get(1).is_some_and(|next| next.reported <= now) {
            self.unproven.pop_front();
        }
        self.unproven.push_back(Heartbeat { sent, reported: now + self.timeout / 4 });
    }

    /// Records a committed write, which proves the heartbeats reported before it was `sent`.
    pub(super) fn committed(&mut self, sent: Moment) {
        while let Some(beat) = self.unproven.pop_front_if(|beat| beat.reported <= sent) {
            self.proven = beat.sent;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_counts_only_after_a_write_sent_a_quarter_timeout_after_its_answer() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut lease = SessionLease::new(Duration::from_secs(40), start);
        lease.answered(at(5), at(7));
        lease.committed(at(16));
        assert_eq!(lease.until(), at(40));
        lease.committed(at(17));
        assert_eq!(lease.until(), at(45));
    }

    #[test]
    fn a_flood_of_requests_keeps_few_heartbeats_and_none_out_of_order() {
        let start = Moment::now();
        let at = |millis: u64| start + Duration::from_millis(millis);
        let mut lease = SessionLease::new(Duration::from_millis(6400), start);
        (1..=1000).for_each(|milli| lease.answered(at(milli), at(milli)));
        lease.answered(at(5), at(1000));
        assert_eq!(lease.unproven.len(), 10);
        lease.committed(at(2600));
        assert_eq!(lease.until(), at(7400));
    }

    #[test]
    fn answered_reads_alone_extend_nothing_and_do_not_pile_up() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut lease = SessionLease::new(Duration::from_secs(8), start);
        (1..=100).for_each(|second| lease.answered(at(second), at(second)));
        assert_eq!((lease.until(), lease.unproven.len()), (at(8), 3));
        lease.committed(at(100));
        assert_eq!(lease.until(), at(106));
    }
}
