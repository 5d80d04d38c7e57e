//! Logs one line when a store starts or stops to fail, and nothing for the requests in between.

use std::mem::discriminant;

use crate::store::{Moment, StoreError};

#[derive(Default)]
pub(super) struct OutageLog {
    outage: Option<Outage>,
}

struct Outage {
    error: StoreError,
    /// A first failure may only be an idle connection that the server has closed, so it is not logged.
    is_logged: bool,
    /// Whether new claims have failed. A store that refuses those may still renew and release.
    affects_new_claims: bool,
    /// A pause lasts this long, even if it spares some names.
    lasts_until: Moment,
}

impl OutageLog {
    pub(super) fn is_failing(&self) -> bool {
        self.outage.is_some()
    }

    pub(super) fn failed(
        &mut self,
        store: &str,
        error: &StoreError,
        has_new_claim: bool,
        now: Moment,
    ) {
        let is_logged = self.is_failing() || !matches!(error, StoreError::Unavailable(_));
        let earlier = self
            .outage
            .take()
            .filter(|earlier| discriminant(&earlier.error) == discriminant(error));
        if is_logged && !earlier.as_ref().is_some_and(|earlier| earlier.is_logged) {
            match error {
                StoreError::Paused(_) => tracing::warn!(store, %error, "grants are paused"),
                _ => tracing::warn!(store, %error, "the store fails requests"),
            }
        }
        self.outage = Some(Outage {
            error: error.clone(),
            is_logged,
            affects_new_claims: has_new_claim
                || earlier.is_some_and(|earlier| earlier.affects_new_claims),
            lasts_until: if let StoreError::Paused(left) = error { now + *left } else { now },
        });
    }

    pub(super) fn succeeded(&mut self, store: &str, has_new_claim: bool, now: Moment) {
        let is_over = |outage: &mut Outage| match outage.error {
            StoreError::Paused(_) => now >= outage.lasts_until,
            _ => has_new_claim || !outage.affects_new_claims,
        };
        match self.outage.take_if(is_over) {
            Some(Outage { error: StoreError::Paused(_), .. }) => {
                tracing::info!(store, "the pause is over")
            }
            Some(Outage { is_logged: true, .. }) => {
                tracing::info!(store, "the store answers again")
            }
            _ => {}
        }
    }
}
