//! How long the session is sure to live.
//!
//! Only the leader expires sessions, a timeout T after it last heard of them. A follower answers
//! reads by itself, and tells the leader whom it has heard from every half tick, which is at most
//! T/4. So an answered beat proves nothing until a write, sent T/4 later, has been committed:
//! that shows that the follower was still with the leader when its report was due.

use std::collections::VecDeque;
use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use tokio::time::sleep_until;
use zookeeper_client::Error;

use crate::connection::{Connection, lock};
use crate::error::{Result, broken};
use crate::multi::Write;

pub(crate) struct Heartbeat {
    timeout: Duration,
    /// The leader has heard of the session since this moment.
    trusted: Moment,
    unproven: VecDeque<Beat>,
    /// When the server last answered.
    heard: Moment,
}

struct Beat {
    sent: Moment,
    /// By when it is reported. This counts from the answer, since the request may have been slow.
    reported: Moment,
}

impl Heartbeat {
    /// The leader itself opens or resumes a session, so the moment of `dialling` is trusted.
    pub(crate) fn new(timeout: Duration, dialling: Moment) -> Self {
        Self { timeout, trusted: dialling, unproven: VecDeque::new(), heard: dialling }
    }

    pub(crate) fn until(&self) -> Moment {
        self.trusted + self.timeout
    }

    /// Any request that was answered is a beat.
    fn answered(&mut self, sent: Moment, now: Moment) {
        self.heard = now;
        let newest = self.unproven.back().map_or(self.trusted, |beat| beat.sent);
        if sent < newest + self.timeout / 64 {
            return;
        }
        // An idle client writes nothing, and its next write needs only the newest reported beat.
        while self.unproven.get(1).is_some_and(|next| next.reported <= now) {
            self.unproven.pop_front();
        }
        self.unproven.push_back(Beat { sent, reported: now + self.timeout / 4 });
    }

    pub(crate) fn committed(&mut self, sent: Moment) {
        while let Some(beat) = self.unproven.pop_front_if(|beat| beat.reported <= sent) {
            self.trusted = beat.sent;
        }
    }
}

impl Connection {
    /// Commits a write that changes nothing, which proves earlier heartbeats.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let check = Write::Check(self.settings.layout.locks.clone(), -1);
        self.commit_one(vec![check]).await.map(drop)
    }

    /// Notes that the server has answered a request that left at `sent`.
    pub(crate) fn answered(&self, sent: Moment) {
        lock(&self.heartbeat).answered(sent, Moment::now());
    }

    /// Keeps up the heartbeat when there are no other requests, and follows changes of the ACL.
    ///
    /// The time between beats is lost to every lease, and so to the outage that a holder survives.
    pub(crate) async fn beat(&self) -> Result<()> {
        loop {
            let sent = Moment::now();
            let answer = tokio::select! {
                biased;
                answer = self.client.get_acl(&self.settings.layout.locks) => answer,
                error = self.silence(sent) => return Err(error),
            };
            match answer {
                Ok((acl, _)) => self.follow(acl),
                Err(Error::NoNode | Error::NoAuth) => {}
                Err(error) => return Err(broken(error)),
            }
            self.answered(sent);
            sleep_until((sent + self.lease() / 16).instant()).await;
        }
    }

    /// Resolves once the server, asked at `sent`, has been silent for as long as a holder can spare.
    /// A busy one is still answering earlier requests.
    async fn silence(&self, sent: Moment) -> StoreError {
        let patience = self.settings.config.request_timeout().min(self.lease() / 4);
        loop {
            // A pause of this process before it asked is not the server's silence.
            let end = lock(&self.heartbeat).heard.max(sent - patience / 4) + patience;
            if end <= Moment::now() {
                return StoreError::Unavailable(format!("{} went silent", self.server));
            }
            sleep_until(end.instant()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beat_counts_only_after_a_write_sent_a_quarter_timeout_after_its_answer() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut heartbeat = Heartbeat::new(Duration::from_secs(40), start);
        heartbeat.answered(at(5), at(7));
        heartbeat.committed(at(16));
        assert_eq!(heartbeat.until(), at(40));
        heartbeat.committed(at(17));
        assert_eq!(heartbeat.until(), at(45));
    }

    #[test]
    fn a_flood_of_requests_keeps_few_beats_and_none_out_of_order() {
        let start = Moment::now();
        let at = |millis: u64| start + Duration::from_millis(millis);
        let mut heartbeat = Heartbeat::new(Duration::from_millis(6400), start);
        (1..=1000).for_each(|milli| heartbeat.answered(at(milli), at(milli)));
        heartbeat.answered(at(5), at(1000));
        assert_eq!(heartbeat.unproven.len(), 10);
        heartbeat.committed(at(2600));
        assert_eq!(heartbeat.until(), at(7400));
    }

    #[test]
    fn answered_reads_alone_extend_nothing_and_do_not_pile_up() {
        let start = Moment::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut heartbeat = Heartbeat::new(Duration::from_secs(8), start);
        (1..=100).for_each(|second| heartbeat.answered(at(second), at(second)));
        assert_eq!((heartbeat.until(), heartbeat.unproven.len()), (at(8), 3));
        heartbeat.committed(at(100));
        assert_eq!(heartbeat.until(), at(106));
    }
}
