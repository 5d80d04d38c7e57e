//! What goes to `tracing` and, with the feature `metrics`, to that crate's recorder.
//!
//! Lock names are never metric labels: there may be millions.

use std::time::Duration;

use crate::store::StoreError;
use crate::{Config, Loss, Token};

/// Compiles its body only with the feature `metrics`.
macro_rules! record {
    ($($body:tt)*) => {
        #[cfg(feature = "metrics")]
        {
            use metrics::*;
            $($body)*
        }
    };
}

/// Counts a caller as waiting for as long as it lives.
pub(crate) struct Waiting(#[cfg(feature = "metrics")] crate::store::Moment);

impl Waiting {
    pub(crate) fn start() -> Self {
        record!(gauge!("fencelock_waiting").increment(1));
        Self(
            #[cfg(feature = "metrics")]
            crate::store::Moment::now(),
        )
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        record! {
            gauge!("fencelock_waiting").decrement(1);
            histogram!("fencelock_wait_seconds").record(crate::store::Moment::now().since(self.0));
        }
    }
}

pub(crate) fn granted() {
    record!(gauge!("fencelock_held").increment(1));
}

pub(crate) fn ended(name: &str, token: Token, cause: Loss, held_for: Duration) {
    record! {
        gauge!("fencelock_held").decrement(1);
        histogram!("fencelock_hold_seconds").record(held_for);
    }
    if !matches!(cause, Loss::Released | Loss::Closed) {
        record!(
            counter!("fencelock_losses_total", "cause" => format!("{cause:?}").to_lowercase())
                .increment(1)
        );
        tracing::warn!(name, %token, ?held_for, %cause, "lock lost");
    }
}

pub(crate) fn renewal_failed(error: &StoreError) {
    record!(counter!("fencelock_renewal_failures_total").increment(1));
    tracing::debug!(%error, "renewal failed");
}

pub(crate) fn sweep_failed(store: &Config, error: &StoreError) {
    if error.is_transient() {
        tracing::debug!(%store, %error, "a sweep failed");
    } else {
        tracing::warn!(%store, %error, "expired claims and stamps cannot be deleted");
    }
}

/// Logs when a store stops or starts to answer, and not each failed request in between.
#[derive(Default)]
pub(crate) struct OutageLog(Option<std::mem::Discriminant<StoreError>>);

impl OutageLog {
    pub(crate) fn is_failing(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn observe(&mut self, store: &str, error: Option<&StoreError>) {
        let state = error.map(std::mem::discriminant);
        if std::mem::replace(&mut self.0, state) == state {
            return;
        }
        match error {
            None => tracing::info!(store, "the store answers again"),
            Some(error @ StoreError::Paused(_)) => {
                tracing::warn!(store, %error, "grants are paused")
            }
            Some(error) => tracing::warn!(store, %error, "the store fails requests"),
        }
    }
}
