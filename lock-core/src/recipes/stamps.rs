//! How cooldowns are kept in the store, shown and cleared.
//!
//! A successful run leaves two stamps when it ends. The one on the lock's own name is the cooldown,
//! and is kept for what is left of the period. A long run may leave nothing of it, so a second stamp
//! is kept for longer. That one only makes the calls skip that were already waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::claim::check_name;
use crate::client::Client;
use crate::keeper::BRIEF_RETRY;
use crate::store::{Moment, Stamp};
use crate::{Error, Held, Locks, offset};

/// The second stamp's name is this, and the SHA-1 of the lock's name, which may be of full length.
const RUN_ENDED: &str = "fencelock:run_ended:";

/// No store keeps a stamp for less.
const SHORTEST_KEEP: Duration = Duration::from_millis(1);

/// A cooldown that is in force. Its times are by the store's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ActiveCooldown {
    /// The lock's name.
    pub name: String,
    /// The time since the successful run ended.
    pub ago: Duration,
    /// The time until the job runs again.
    pub left: Duration,
}

impl ActiveCooldown {
    fn new(Stamp { name, age, left }: Stamp) -> Self {
        Self { name, ago: age, left }
    }
}

impl Locks {
    /// The cooldown of `name`, if it is in one.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let hour = std::time::Duration::from_secs(3600);
    /// locks.lock("backup").cooldown(hour).with(async |_held| ()).await?;
    /// assert!(locks.inspect_cooldown("backup").await?.is_some_and(|cooldown| cooldown.left <= hour));
    ///
    /// assert!(locks.clear_cooldown("backup").await?);
    /// assert_eq!(locks.list_cooldowns("").await?, []);
    /// # Ok(()) });
    /// ```
    pub async fn inspect_cooldown(
        &self,
        name: impl AsRef<str>,
    ) -> Result<Option<ActiveCooldown>, Error> {
        let name = name.as_ref();
        check_name(name)?;
        let stamp =
            self.0.query(Some(name), name.to_owned(), |store, name| store.inspect_stamp(name));
        Ok(stamp.await?.map(ActiveCooldown::new))
    }

    /// Every cooldown whose name starts with `prefix`, sorted by name. Like [`list`](Self::list), it is no snapshot.
    pub async fn list_cooldowns(
        &self,
        prefix: impl AsRef<str>,
    ) -> Result<Vec<ActiveCooldown>, Error> {
        let (mut stamps, mut cursor) = (BTreeMap::new(), None);
        loop {
            let arguments: (String, Option<String>) = (prefix.as_ref().to_owned(), cursor);
            let page = self.0.query(None, arguments, |store, (prefix, cursor)| {
                store.list_stamps(prefix, cursor.as_deref())
            });
            let page = page.await?;
            let cooldowns = page.stamps.into_iter().filter(|stamp| !is_internal(&stamp.name));
            stamps.extend(cooldowns.map(|stamp| (stamp.name.clone(), ActiveCooldown::new(stamp))));
            cursor = page.next;
            if cursor.is_none() {
                return Ok(stamps.into_values().collect());
            }
        }
    }

    /// Ends the cooldown of `name`, so that the next call runs the job. It says whether there was one.
    pub async fn clear_cooldown(&self, name: impl AsRef<str>) -> Result<bool, Error> {
        let name = name.as_ref();
        check_name(name)?;
        if is_internal(name) || age(&self.0, name).await?.is_none() {
            return Ok(false);
        }
        // Replacing the stamp with one that expires at once needs no method or right of its own.
        stamp(&self.0, name, SHORTEST_KEEP).await?;
        self.0.sleep(SHORTEST_KEEP * 2).await?;
        Ok(true)
    }
}

/// Whether fencelock keeps this stamp for itself.
fn is_internal(name: &str) -> bool {
    name.starts_with(RUN_ENDED) || name.starts_with(offset::STAMP)
}

/// The stamps of one job.
pub(super) struct Stamps<'a> {
    pub client: &'a Client,
    pub name: &'a Arc<str>,
    pub period: Duration,
}

impl Stamps<'_> {
    /// How long ago the last successful run ended, if its cooldown is in force.
    pub(super) async fn in_cooldown(&self) -> Result<Option<Duration>, Error> {
        Ok(age(self.client, self.name).await?.filter(|&ago| ago < self.period))
    }

    /// Like `in_cooldown`, but a run also counts if it ended after the caller had `called`.
    pub(super) async fn recent_success(&self, called: Moment) -> Result<Option<Duration>, Error> {
        if let Some(ago) = self.in_cooldown().await? {
            return Ok(Some(ago));
        }
        let waited = Moment::now().since(called);
        // The period is over, so the job is due. The second stamp may be on another shard, and a
        // fault there must not keep it from running.
        let ago = age(self.client, &self.run_ended()).await.unwrap_or_else(|error| {
            tracing::warn!(name = &**self.name, %error, "cannot tell whether a run has just ended");
            None
        });
        // Stores round an age to milliseconds.
        Ok(ago.filter(|&ago| !self.period.is_zero() && ago + SHORTEST_KEEP * 2 < waited))
    }

    /// Records a successful run. It tries for up to a lease, during which the lock keeps the next
    /// caller from reading the stamps.
    pub(super) async fn record_success(&self, started: Moment, held: &Held) {
        let lease = self.client.config().lease();
        let (run_ended, give_up) = (self.run_ended(), Moment::now() + lease);
        // A waiter that has died can hold up those behind it for a lease.
        let longest_wait = lease * 2;
        loop {
            let left = (started + self.period).since(Moment::now());
            let (cooldown, ended) = tokio::join!(
                stamp(self.client, self.name, left),
                stamp(self.client, &run_ended, self.period.max(longest_wait)),
            );
            // The second stamp may be on another shard, and seldom matters beside a long cooldown.
            let Err(error) = cooldown.and(if left < longest_wait { ended } else { Ok(()) }) else {
                return;
            };
            if !held.is_held()
                || Moment::now() > give_up
                || self.client.sleep(BRIEF_RETRY).await.is_err()
            {
                return tracing::error!(name = &**self.name, %error, "the run was not stamped, so it may be repeated");
            }
        }
    }

    fn run_ended(&self) -> String {
        format!("{RUN_ENDED}{}", sha1_smol::Sha1::from(&**self.name).digest())
    }
}

async fn age(client: &Client, name: &str) -> Result<Option<Duration>, Error> {
    client.query(Some(name), name.to_owned(), |store, name| store.stamped(name)).await
}

async fn stamp(client: &Client, name: &str, keep: Duration) -> Result<(), Error> {
    let arguments = (name.to_owned(), keep.max(SHORTEST_KEEP));
    client.query(Some(name), arguments, |store, (name, keep)| store.stamp(name, *keep)).await
}
