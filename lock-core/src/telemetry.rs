//! What goes to `tracing` and, with the feature `metrics`, to that crate's recorder.
//!
//! Lock names are never metric labels: there may be millions.

use std::io::Write;
use std::time::Duration;

use tracing::subscriber::NoSubscriber;

use crate::store::StoreError;
use crate::{Config, Error, Loss, Token};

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

pub(crate) fn loading_without_lock(name: &str, error: &Error) {
    record!(counter!("fencelock_unlocked_loads_total").increment(1));
    tracing::debug!(name, %error, "loading without the lock");
}

/// Says why `ready` is waiting.
///
/// A program with no subscriber would hang at its start with no word, so there it goes to standard error.
pub(crate) fn waiting_for_store(store: &Config, error: &StoreError) {
    tracing::warn!(%store, %error, "waiting for the store");
    if tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
        let _ = writeln!(std::io::stderr(), "fencelock: waiting for {store}: {error}");
    }
}
