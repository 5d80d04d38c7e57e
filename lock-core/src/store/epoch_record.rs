//! The epoch record: the proof that a store's claims are complete.
//!
//! A store that can lose an answered write keeps this record in the same container as its claims,
//! so that whatever erases the claims erases the record too. The record names the server. If a
//! client finds it missing, or naming another server, the client writes a new one, and nothing is
//! granted until every lease from before then has run out.
//!
//! The record also has the settings that the clients of a prefix must agree on. The backend reads
//! it, asks [`EpochTracker::next_record`] what it should be, and writes that with a compare-and-set.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::epoch::Epoch;
use super::limits::Partition;
use crate::clock::Moment;
use crate::error::StoreError;
use crate::{Config, Finding};

/// The store format that this record belongs to.
const FORMAT: &str = "2";

/// Stands for the server in a record whose writer did not ask which server it was on.
const UNKNOWN_SERVER: &str = "-";

/// How much longer than necessary a lease is recorded as in use, so that the record seldom changes.
const LEASE_RECORDED_AHEAD: Duration = Duration::from_secs(600);

/// What a store keeps for a prefix. Its times are milliseconds since 1970, on the store's clock.
///
/// It is stored as the text that `Display` gives: the format's number and these fields, in order,
/// with spaces between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EpochRecord {
    server: String,
    /// The latest time at which a grant may have been made that the store now lacks.
    last_possible_loss: u64,
    /// The longest lease that such a grant is known to have had.
    lease_at_loss: u64,
    /// The longest lease that is in use.
    longest_lease: u64,
    /// A client with that lease may have claims until this time.
    longest_lease_until: u64,
    /// It is 0 until a client has the option.
    token_offset: u64,
}

/// What a backend has just found out about its server.
#[derive(Clone, Copy, Debug)]
pub struct ServerState<'a> {
    /// Which record this is about, if the store has one for each shard.
    pub partition: Partition,
    /// One word that changes whenever the server may have gone back to older data. A client with
    /// `safety=relaxed` need not know it.
    pub id: Option<&'a str>,
    /// The server's time, in milliseconds since 1970.
    pub now: u64,
    /// When data may last have been lost, if the record turns out to be missing or to name another
    /// server. That is `now` unless the backend knows better, and later while an old primary may
    /// still be granting.
    pub last_possible_loss: u64,
}

impl EpochRecord {
    /// Reads a stored record. Text that is not one proves nothing, and so counts as a missing record.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.strip_prefix(FORMAT)?.strip_prefix(' ')?.split(' ');
        let server = words.next()?.to_owned();
        let mut number = || words.next()?.parse().ok();
        Some(Self {
            server,
            last_possible_loss: number()?,
            lease_at_loss: number()?,
            longest_lease: number()?,
            longest_lease_until: number()?,
            token_offset: number()?,
        })
    }

    /// The [`ServerState::id`] of the server that the record was written on.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// When data may last have been lost, in milliseconds since 1970 on the store's clock.
    pub fn last_possible_loss(&self) -> u64 {
        self.last_possible_loss
    }

    /// The longest lease in use, for a backend that learns of some losses in another way.
    pub fn longest_lease(&self) -> Duration {
        Duration::from_millis(self.longest_lease)
    }

    /// Text that changes whenever the record does, except for which lease is in use.
    pub fn epoch_id(&self) -> String {
        let Self { server, last_possible_loss, lease_at_loss, token_offset, .. } = self;
        format!("{server} {last_possible_loss} {lease_at_loss} {token_offset}")
    }

    /// What all clients add to the store's tokens.
    pub fn token_offset(&self) -> u64 {
        self.token_offset
    }

    /// The epoch that this record proves, given the store's time in a reply that has just arrived.
    pub fn epoch(&self, now: u64) -> Epoch {
        let span = Duration::from_millis(now.abs_diff(self.last_possible_loss));
        let is_past = self.last_possible_loss <= now;
        Epoch::after(if is_past { Moment::now() - span } else { Moment::now() + span })
            .with_lease(Duration::from_millis(self.lease_at_loss))
    }

    /// Says whether this client's `max_lease` covers the longest lease that is in use.
    pub fn lease_finding(&self, config: &Config) -> Finding {
        let shown = humantime::format_duration(self.longest_lease());
        let fix = (self.longest_lease > millis(config.max_lease())).then(|| {
            format!(
                "give every client max_lease={shown} or more; one that starts after a loss of \
                 data cannot know of that lease, and would not wait for it"
            )
        });
        Finding { topic: "leases", found: format!("the longest in use is {shown}"), fix }
    }

    fn empty() -> Self {
        Self {
            server: UNKNOWN_SERVER.into(),
            last_possible_loss: 0,
            lease_at_loss: 0,
            longest_lease: 0,
            longest_lease_until: 0,
            token_offset: 0,
        }
    }

    /// Makes sure that the record covers a lease that is in use until the given time.
    fn cover_lease(&mut self, lease: u64, until: u64) {
        if (lease, until) > (self.longest_lease, self.longest_lease_until) {
            (self.longest_lease, self.longest_lease_until) = (lease, until);
        }
    }
}

impl fmt::Display for EpochRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT} {} {} {} ", self.server, self.last_possible_loss, self.lease_at_loss)?;
        write!(f, "{} {} {}", self.longest_lease, self.longest_lease_until, self.token_offset)
    }
}

/// One client's part in keeping the [`EpochRecord`]. It remembers what a loss of data would erase.
///
/// A backend goes through these steps when it connects, whenever a batch finds that the record has
/// changed, and at least once a lease:
///
/// ```
/// use fencelock::store::{EpochTracker, ServerState};
/// # let (config, tracker) = ("memory://".parse()?, EpochTracker::default());
/// let (found, now) = (None, 1_800_000_000_000); // read from the store
/// let partition = Default::default();
/// let server = ServerState { partition, id: Some("server-1"), now, last_possible_loss: now };
/// let record = tracker.next_record(found, server, &config);
/// // If `record` differs from `found`, write it unless that has changed. If it has, start again.
/// tracker.accept(partition, &record).expect("no other token_offset");
/// assert!(record.epoch(now).check_pause(&config).is_err());
/// # Ok::<(), fencelock::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct EpochTracker(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    last_seen: BTreeMap<Partition, EpochRecord>,
    /// The store's time when this client first read a record.
    first_contact: Option<u64>,
    proposed_offset: u64,
    agreed_offset: u64,
}

impl EpochTracker {
    /// What the record should be, given what the store has now.
    pub fn next_record(
        &self,
        found: Option<&EpochRecord>,
        server: ServerState<'_>,
        config: &Config,
    ) -> EpochRecord {
        let mut known = self.known();
        let first_contact = *known.first_contact.get_or_insert(server.now);
        let mut record = found.cloned().unwrap_or_else(EpochRecord::empty);
        if record.longest_lease_until <= server.now {
            record.longest_lease = 0;
        }
        let seen = known.last_seen.get(&server.partition);
        let seen_in_use = seen.filter(|seen| seen.longest_lease_until > server.now);
        if let Some(seen) = seen_in_use {
            record.cover_lease(seen.longest_lease, seen.longest_lease_until);
        }

        let went_back = seen.is_some_and(|seen| match found {
            Some(found) => {
                found.server == seen.server && found.last_possible_loss < seen.last_possible_loss
            }
            None => Some(&*seen.server) == server.id,
        });
        if went_back || found.is_none() || server.id.is_some_and(|id| id != record.server) {
            let loss = server.last_possible_loss.max(if went_back { server.now } else { 0 });
            record.server = server.id.unwrap_or(UNKNOWN_SERVER).into();
            if loss > record.last_possible_loss {
                (record.last_possible_loss, record.lease_at_loss) = (loss, record.longest_lease);
            }
        } else if let Some(seen) = seen_in_use
            && first_contact < record.last_possible_loss
            && seen.last_possible_loss < record.last_possible_loss
        {
            // Another client has recorded the loss, and may not have known of this lease.
            record.lease_at_loss = record.lease_at_loss.max(seen.longest_lease);
        }

        // The client may make a claim for a lease after this check, and that claim lasts another.
        let lease = millis(config.lease());
        let needed = server.now.saturating_add(lease.saturating_mul(2));
        if (lease, needed) > (record.longest_lease, record.longest_lease_until) {
            record.cover_lease(lease, needed.saturating_add(millis(LEASE_RECORDED_AHEAD)));
        }

        if record.token_offset == 0 {
            let has_agreed = known.agreed_offset != 0;
            record.token_offset =
                if has_agreed { known.agreed_offset } else { known.proposed_offset };
        }
        record
    }

    /// Takes note of a record that the store has, and adopts its token offset.
    ///
    /// It fails if this client has been using another offset, which the store has since lost.
    pub fn accept(&self, partition: Partition, record: &EpochRecord) -> Result<(), StoreError> {
        let mut known = self.known();
        match (known.agreed_offset, record.token_offset) {
            (0, recorded) => known.agreed_offset = recorded,
            (own, recorded) if recorded == 0 || recorded == own => {}
            (own, recorded) => return Err(crate::offset::other_offset(own, recorded)),
        }
        known.last_seen.insert(partition, record.clone());
        Ok(())
    }

    /// The offset of the records that were accepted, or 0 if none has had one.
    pub fn token_offset(&self) -> u64 {
        self.known().agreed_offset
    }

    /// Has the next record that lacks a token offset get this one.
    ///
    /// It returns true if the backend must check its record now, to find out which offset wins.
    pub fn propose_token_offset(&self, offset: u64) -> bool {
        let mut known = self.known();
        known.proposed_offset = known.proposed_offset.max(offset);
        known.last_seen.is_empty() || (offset != 0 && known.agreed_offset == 0)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
