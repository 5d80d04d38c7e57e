//! Keeps leases alive, on a lane that new claims never delay.

use std::time::Duration;

use super::Keeper;
use super::answers::Asked;
use super::record::{Phase, Renewal};
use crate::store::{Claim, ClaimId, MAX_BATCH, Moment, State, StoreError};
use crate::telemetry;

impl Keeper {
    /// Renews when a third of the confirmed lease has passed, and soon if none was confirmed.
    pub(super) fn plan_renewal(&mut self, id: ClaimId, sent: Moment, state: Option<State>) {
        let soon = self.now + (self.lease / 40).min(Duration::from_millis(100));
        let at = match state {
            Some(
                State::Held { until, .. }
                | State::Waiting { until, .. }
                | State::Polling { until, .. },
            ) => {
                // Where a store confirms less than a lease, renewing sooner keeps more for an outage.
                let confirmed = until.since(sent);
                let spare = confirmed.saturating_sub(self.lease * 2 / 3);
                soon.max(sent + spare.clamp(confirmed / 6, confirmed / 3))
            }
            _ => soon,
        };
        let Some(record) = self.records.get_mut(&id) else { return };
        record.renewal = Renewal::At(at);
        self.renew_at = Some(self.renew_at.map_or(at, |earliest| earliest.min(at)));
    }

    /// Starts the renewals that are due `within` this long, holders first.
    pub(super) fn collect_renewals(&mut self, within: Duration) {
        let horizon = self.now + within;
        self.renew_at = None;
        let mut due = Vec::new();
        for (&id, record) in &mut self.records {
            let Renewal::At(at) = record.renewal else { continue };
            if at > horizon {
                self.renew_at = Some(self.renew_at.map_or(at, |earliest| earliest.min(at)));
                continue;
            }
            record.renewal = Renewal::Started(self.now);
            due.push((id, matches!(record.phase, Phase::Holding(_))));
        }
        // Ids rise with the calls, so waiters that turn out to be gone join again in their order.
        due.sort_unstable();
        for (id, holds) in due {
            if holds { self.to_renew.push_front(id) } else { self.to_renew.push_back(id) }
        }
    }

    pub(super) fn next_renewal(&mut self) -> Option<Vec<Claim>> {
        let mut claims = Vec::new();
        while claims.len() < MAX_BATCH
            && let Some(id) = self.to_renew.pop_front()
        {
            let Some(record) = self
                .records
                .get(&id)
                .filter(|record| matches!(record.renewal, Renewal::Started(_)))
            else {
                continue;
            };
            match &record.phase {
                Phase::Holding(grant) if grant.loss().is_some() => self.withdraw_when_over(id),
                _ => claims.push(record.claim.clone()),
            }
        }
        Some(claims).filter(|claims| !claims.is_empty())
    }

    /// Takes the store's answers to a renewal that left at `sent`.
    pub(super) fn renewed(
        &mut self,
        claims: &[Claim],
        sent: Moment,
        results: Vec<Result<State, StoreError>>,
    ) {
        self.observe(&results);
        for (&Claim { id, .. }, result) in claims.iter().zip(results) {
            // Otherwise the claim has left, or joined again, since the renewal was sent.
            let renewal = self.records.get(&id).map(|record| record.renewal);
            if !matches!(renewal, Some(Renewal::Started(at)) if at <= sent) {
                continue;
            }
            self.plan_renewal(id, sent, result.as_ref().ok().copied());
            match result {
                Ok(state) => self.answered(id, Asked::Check, sent, state),
                Err(error) => {
                    telemetry::renewal_failed(&error);
                    self.failed(id, &error);
                }
            }
        }
    }
}
