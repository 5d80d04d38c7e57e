//! When a client asks its store to delete what has expired.

use std::time::Duration;

use crate::store::Moment;

/// A sweep that takes longer is dropped, and the next one goes on with its work.
pub(super) const SWEEP_TIMEOUT: Duration = Duration::from_secs(5);

/// The time for the only sweep of a short-lived client, which delays its `close`.
pub(super) const CLOSING_SWEEP_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Sweeps {
    /// When the next sweep starts. It is `None` while one runs.
    pub next: Option<Moment>,
    pub has_swept: bool,
    /// Whether the client has had a claim since the last sweep.
    was_active: bool,
    usual_gap: Duration,
    longest_gap: Duration,
    gap: Duration,
}

impl Sweeps {
    pub(super) fn new(lease: Duration, now: Moment) -> Self {
        let gap = (lease / 2).clamp(Duration::from_millis(500), Duration::from_secs(5));
        let (next, longest_gap) = (Some(now + gap), lease.max(gap));
        Self { next, has_swept: false, was_active: false, usual_gap: gap, longest_gap, gap }
    }

    /// Says whether a sweep is due, and if so notes that it has started.
    pub(super) fn start_if_due(&mut self, now: Moment) -> bool {
        self.next.take_if(|next| *next <= now).is_some()
    }

    /// Plans the next sweep. An idle client waits twice as long each time, up to a lease, and
    /// sweeps never take more than a tenth of a client's time.
    pub(super) fn finished(&mut self, started: Moment, now: Moment) {
        let idle_gap = self.gap.saturating_mul(2).min(self.longest_gap);
        self.gap = if self.was_active { self.usual_gap } else { idle_gap };
        self.next = Some(now + self.gap.max(now.since(started) * 9));
        (self.has_swept, self.was_active) = (true, false);
    }

    /// Notes that the client has a claim, which ends the longer gaps of an idle one.
    pub(super) fn note_activity(&mut self, now: Moment) {
        self.was_active = true;
        if self.gap > self.usual_gap {
            self.gap = self.usual_gap;
            self.next = self.next.map(|next| next.min(now + self.gap));
        }
    }
}
