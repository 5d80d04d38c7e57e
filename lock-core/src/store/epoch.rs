//! The pause after a store may have lost data.

use std::time::Duration;

use crate::clock::Moment;
use crate::error::StoreError;
use crate::{Config, Safety};

/// A period in which a store has lost no data. The default one has lasted for ever.
///
/// After a restart, a failover or a flush, a holder may still trust a claim that the store has forgotten.
/// So the store grants nothing until every such lease has run out. A backend says when its epoch
/// began, and asks [`check_pause`](Self::check_pause) before it adds or grants a claim.
///
/// ```
/// use fencelock::store::{Epoch, StoreError};
/// let config = "memory://?max_lease=10s".parse()?;
/// assert!(matches!(Epoch::after_uptime(3).check_pause(&config), Err(StoreError::Paused(_))));
/// assert!(Epoch::after_uptime(3600).check_pause(&config).is_ok());
/// # Ok::<(), fencelock::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    last_possible_loss: Option<Moment>,
    longest_lease: Duration,
}

impl Epoch {
    /// The epoch of a store that may lack any grant made up to `last_possible_loss`.
    ///
    /// That moment is in the future if an old primary may still be granting. If the store gives
    /// the event's age, subtract it from the time of the **reply**, which errs on the safe side.
    pub fn after(last_possible_loss: Moment) -> Self {
        Self { last_possible_loss: Some(last_possible_loss), longest_lease: Duration::ZERO }
    }

    /// The epoch of a server that has just said that it has been up for this many seconds.
    pub fn after_uptime(seconds: u64) -> Self {
        // Servers subtract two times in whole seconds, so the result can be almost one too high.
        Self::after(Moment::now() - Duration::from_secs(seconds.saturating_sub(1)))
    }

    /// Notes that the store may have given out leases this long, even if `max_lease` is shorter.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { longest_lease: self.longest_lease.max(lease), ..self }
    }

    /// The epoch of a store that may have lost data at both of two events.
    pub fn and(self, other: Self) -> Self {
        let last_possible_loss = self.last_possible_loss.max(other.last_possible_loss);
        Self { last_possible_loss, ..self.with_lease(other.longest_lease) }
    }

    /// How much longer the store must grant nothing. It is zero once the pause is over.
    pub fn pause_left(self, config: &Config) -> Duration {
        match (config.safety(), self.last_possible_loss) {
            (Safety::Strict, Some(loss)) => {
                (loss + config.max_lease().max(self.longest_lease)).since(Moment::now())
            }
            _ => Duration::ZERO,
        }
    }

    /// Fails with [`StoreError::Paused`] while the store must grant nothing.
    pub fn check_pause(self, config: &Config) -> Result<(), StoreError> {
        match self.pause_left(config) {
            Duration::ZERO => Ok(()),
            left => Err(StoreError::Paused(left)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn the_pause_lasts_the_longest_lease_from_the_latest_loss() {
        let config: Config = "memory://?max_lease=10s".parse().unwrap();
        let (restart, failover) = (Epoch::after_uptime(5), Epoch::after(Moment::now() + SECOND));
        assert_eq!(restart.pause_left(&config), SECOND * 6);
        assert_eq!(restart.and(failover).pause_left(&config), SECOND * 11);
        assert_eq!(failover.and(restart.with_lease(SECOND * 40)).pause_left(&config), SECOND * 41);
        tokio::time::advance(SECOND * 6).await;
        assert_eq!(restart.check_pause(&config), Ok(()));
        assert_eq!(failover.check_pause(&config), Err(StoreError::Paused(SECOND * 5)));
    }

    #[test]
    fn a_relaxed_client_and_a_store_that_lost_nothing_do_not_pause() {
        let relaxed = "memory://?safety=relaxed".parse().unwrap();
        assert_eq!(Epoch::after_uptime(0).check_pause(&relaxed), Ok(()));
        assert_eq!(Epoch::default().check_pause(&Config::memory()), Ok(()));
    }
}
