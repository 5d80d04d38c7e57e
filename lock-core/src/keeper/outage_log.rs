//! Logs one line when a store starts or stops to fail, and nothing for the requests in between.

use std::mem::{discriminant, replace};

use crate::store::{Moment, StoreError};

#[derive(Default)]
pub(super) struct OutageLog {
    /// The outage whose start has been logged.
    outage: Option<Outage>,
    /// Whether the last request found the store unavailable.
    was_unavailable: bool,
}

struct Outage {
    error: StoreError,
    /// Whether new claims have failed. A store that refuses those may still renew and release.
    affects_new_claims: bool,
    /// A pause lasts this long, even if it spares some names.
    lasts_until: Moment,
}

impl OutageLog {
    pub(super) fn is_failing(&self) -> bool {
        self.outage.is_some() || self.was_unavailable
    }

    pub(super) fn failed(
        &mut self,
        store: &str,
        error: &StoreError,
        has_new_claim: bool,
        now: Moment,
    ) {
        let is_unavailable = matches!(error, StoreError::Unavailable(_));
        // A single failure may only be an idle connection that the server has closed.
        if !replace(&mut self.was_unavailable, is_unavailable) && is_unavailable {
            return;
        }
        let earlier = self
            .outage
            .take()
            .filter(|earlier| discriminant(&earlier.error) == discriminant(error));
        match (&earlier, error) {
            (Some(_), _) => {}
            (None, StoreError::Paused(_)) => tracing::warn!(store, %error, "grants are paused"),
            (None, _) => tracing::warn!(store, %error, "the store fails requests"),
        }
        self.outage = Some(Outage {
            error: error.clone(),
            affects_new_claims: has_new_claim
                || earlier.is_some_and(|earlier| earlier.affects_new_claims),
            lasts_until: if let StoreError::Paused(left) = error { now + *left } else { now },
        });
    }

    pub(super) fn succeeded(&mut self, store: &str, has_new_claim: bool, now: Moment) {
        self.was_unavailable = false;
        let is_over = |outage: &mut Outage| match outage.error {
            StoreError::Paused(_) => now >= outage.lasts_until,
            _ => has_new_claim || !outage.affects_new_claims,
        };
        match self.outage.take_if(is_over).map(|outage| outage.error) {
            Some(StoreError::Paused(_)) => tracing::info!(store, "the pause is over"),
            Some(_) => tracing::info!(store, "the store answers again"),
            None => {}
        }
    }
}
