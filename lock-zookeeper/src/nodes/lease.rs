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
    /// When the newest heartbeat whose report has come due was sent.
    reported: Moment,
    /// The heartbeats whose report is not yet due.
    recent: VecDeque<Heartbeat>,
    pub last_answer: Moment,
}

struct Heartbeat {
    sent: Moment,
    /// This counts from the answer, because the request may have been slow to arrive.
    report_due: Moment,
}

impl SessionLease {
    /// The leader itself opens or resumes a session, so `dialed_at` needs no proof.
    pub(super) fn new(timeout: Duration, dialed_at: Moment) -> Self {
        let (proven, reported, last_answer) = (dialed_at, dialed_at, dialed_at);
        Self { timeout, proven, reported, recent: VecDeque::new(), last_answer }
    }

    pub(crate) fn until(&self) -> Moment {
        self.proven + self.timeout
    }

    /// Records an answered request as a heartbeat, unless it follows the last one closely.
    pub(super) fn answered(&mut self, sent: Moment, now: Moment) {
        self.last_answer = now;
        let reported = self.provable(now);
        if sent >= self.recent.back().map_or(reported, |beat| beat.sent) + self.timeout / 64 {
            self.recent.push_back(Heartbeat { sent, report_due: now + self.timeout / 4 });
        }
    }

    /// The heartbeat that a write proves if it is sent `now`. Pass it to [`Self::prove`] once the
    /// write has been committed.
    pub(super) fn provable(&mut self, now: Moment) -> Moment {
        while let Some(beat) = self.recent.pop_front_if(|beat| beat.report_due <= now) {
            self.reported = beat.sent;
        }
        self.reported
    }

    pub(super) fn prove(&mut self, heartbeat: Moment) {
        self.proven = self.proven.max(heartbeat);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(lease: &mut SessionLease, sent: Moment) {
        let heartbeat = lease.provable(sent);
        lease.prove(heartbeat);
    }

    #[test]
    fn a_slow_write_proves_its_heartbeat_though_others_are_answered_meanwhile() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut lease = SessionLease::new(Duration::from_secs(8), start);
        (1..=5).for_each(|second| lease.answered(at(second), at(second)));
        let heartbeat = lease.provable(at(5));
        (6..=7).for_each(|second| lease.answered(at(second), at(second)));
        lease.prove(heartbeat);
        assert_eq!(lease.until(), at(11));
    }

    #[test]
    fn a_heartbeat_counts_only_after_a_write_sent_a_quarter_timeout_after_its_answer() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut lease = SessionLease::new(Duration::from_secs(40), start);
        lease.answered(at(5), at(7));
        commit(&mut lease, at(16));
        assert_eq!(lease.until(), at(40));
        commit(&mut lease, at(17));
        assert_eq!(lease.until(), at(45));
    }

    #[test]
    fn a_flood_of_requests_keeps_few_heartbeats_and_none_out_of_order() {
        let start = Moment::now();
        let at = |millis: u64| start + Duration::from_millis(millis);
        let mut lease = SessionLease::new(Duration::from_millis(6400), start);
        (1..=1000).for_each(|milli| lease.answered(at(milli), at(milli)));
        lease.answered(at(5), at(1000));
        assert_eq!(lease.recent.len(), 10);
        commit(&mut lease, at(2600));
        assert_eq!(lease.until(), at(7400));
    }

    #[test]
    fn answered_reads_alone_extend_nothing_and_do_not_pile_up() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut lease = SessionLease::new(Duration::from_secs(8), start);
        (1..=100).for_each(|second| lease.answered(at(second), at(second)));
        assert_eq!((lease.until(), lease.recent.len()), (at(8), 2));
        commit(&mut lease, at(100));
        assert_eq!(lease.until(), at(106));
    }
}
