//! Whether the store is ready for locks.

use std::time::Duration;

use crate::keeper::back_off;
use crate::store::{Moment, StoreError};
use crate::time_limit::no_answer;
use crate::{Error, Locks, telemetry};

/// This fits into the second that Kubernetes gives a probe by default.
const HEALTH_TIMEOUT: Duration = Duration::from_millis(900);

/// Whether the store takes new claims. See [`Locks::health`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It does.
    Up,
    /// It may have lost data in a restart or failover, so it grants nothing for this much longer.
    Paused(Duration),
    /// It has reached its limit of connections.
    Overloaded,
    /// It cannot be reached, did not answer in time, or refuses this client.
    Down(Error),
}

impl Health {
    /// Whether this is [`Health::Up`].
    pub fn is_up(&self) -> bool {
        *self == Self::Up
    }
}

impl Locks {
    /// Reaches the store now, and fails if it is down, denies access or is unfit for locks.
    ///
    /// If the store has just restarted or failed over, this waits out its pause, and logs why and for
    /// how long. If it has no free connection, this waits for one for up to a lease.
    pub async fn ready(&self) -> Result<(), Error> {
        let (give_up, mut waited_for) = (Moment::now() + self.config().lease(), None);
        while let Err(error) = self.0.connect().await? {
            let wait = match error {
                StoreError::Paused(left) => left.max(back_off(0)),
                StoreError::Overloaded(_) if Moment::now() < give_up => back_off(u32::MAX),
                _ => return Err(self.0.error(&error)),
            };
            let kind = std::mem::discriminant(&error);
            if waited_for.replace(kind) != Some(kind) {
                telemetry::waiting_for_store(self.config(), &error);
            }
            self.0.sleep(wait).await?;
        }
        if waited_for.is_some() {
            tracing::info!(store = %self.config(), "the store is ready");
        }
        Ok(())
    }

    /// Asks the store whether it takes new claims, and answers within 0.9 s, as a readiness probe needs.
    ///
    /// ```
    /// use fencelock::Health;
    ///
    /// # fencelock::doctest(async |locks| {
    /// match locks.health().await {
    ///     Health::Up => println!("ready"),
    ///     Health::Paused(left) => println!("ready in {left:?}"),
    ///     other => println!("not ready: {other:?}"),
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn health(&self) -> Health {
        self.health_within(HEALTH_TIMEOUT).await
    }

    /// Like [`health`](Self::health), for a store that is too far away to answer in 0.9 s.
    pub async fn health_within(&self, limit: Duration) -> Health {
        let answer = self.0.until(Some(Moment::now() + limit), self.0.connect()).await;
        match answer.and_then(|answer| answer.unwrap_or_else(|| Ok(Err(no_answer(limit))))) {
            Ok(Ok(())) => Health::Up,
            Ok(Err(StoreError::Paused(left))) => Health::Paused(left),
            Ok(Err(StoreError::Overloaded(_))) => Health::Overloaded,
            Ok(Err(error)) => Health::Down(self.0.error(&error)),
            Err(error) => Health::Down(error),
        }
    }
}
