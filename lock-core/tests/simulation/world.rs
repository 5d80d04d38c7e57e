//! The store, what has happened so far, and the promises about grants.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use lock_core::{DistributedLock, Entry, Held, MemoryStore, Mode, Token};
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) const LEASE: Duration = Duration::from_secs(4);
pub(crate) const TAKEOVER_AGE: Duration = Duration::from_secs(1);

/// Longer than a few round trips and a retry, and much shorter than the time between renewals.
pub(crate) const PROMPT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weather {
    /// Everything arrives, after a few milliseconds.
    Calm,
    /// Hints get lost, and now and then a request or a reply.
    Showers,
    /// For a while anything goes: hangs, outages, and requests that come late or twice.
    Storm,
}

/// A call for a lock.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub client: usize,
    pub names: Vec<String>,
    pub mode: Mode,
    pub at: Instant,
    /// Its place among all events.
    pub step: usize,
}

pub(crate) struct World {
    pub store: MemoryStore,
    pub weather: Weather,
    pub storm_ends: Instant,
    pub has_takeovers: bool,
    /// Fires whenever something leaves or arrives.
    pub stepped: Notify,
    started: Instant,
    past: Mutex<Past>,
}

#[derive(Default)]
pub(crate) struct Past {
    history: Vec<String>,
    broken: bool,
    guards: Vec<(Call, Held)>,
    pub requests: usize,
    /// How many grants a client has made before the store did.
    pub hand_offs: usize,
    pub closed: Vec<usize>,
    /// When a client last heard from the store that a name is taken.
    pub heard_busy: BTreeMap<(usize, String), Instant>,
}

impl World {
    pub(crate) fn new(weather: Weather, rng: &mut Rng) -> Self {
        Self {
            store: MemoryStore::new().client(format!("memory://?lease={LEASE:?}")).unwrap(),
            weather,
            storm_ends: Instant::now() + LEASE * rng.u32(1..6),
            has_takeovers: rng.u8(..3) == 0,
            stepped: Notify::new(),
            started: Instant::now(),
            past: Mutex::default(),
        }
    }

    pub(crate) fn past(&self) -> MutexGuard<'_, Past> {
        self.past.lock().unwrap()
    }

    /// Adds to the history, which ends with the first broken promise, and returns its length.
    pub(crate) fn log(&self, event: String) -> usize {
        let mut past = self.past();
        if !past.broken {
            past.history.push(format!("{:>6} ms  {event}", self.started.elapsed().as_millis()));
        }
        past.history.len()
    }

    /// It does not panic, since a panic in a background task would fail no test.
    pub(crate) fn expect(&self, kept: bool, otherwise: impl FnOnce() -> String) {
        if !kept {
            self.log(format!("BROKEN: {}", otherwise()));
            self.past().broken = true;
        }
    }

    pub(crate) fn history(&self) -> (Vec<String>, bool) {
        let past = self.past();
        (past.history.clone(), past.broken)
    }

    pub(crate) fn grants(&self) -> usize {
        self.past().guards.len()
    }

    pub(crate) fn requests(&self) -> usize {
        self.past().requests
    }

    /// The store's entry for a holder.
    pub(crate) fn holder(&self, name: &str, token: Token) -> Option<Entry> {
        let queue = self.store.inspect(name).now_or_never().unwrap().unwrap();
        queue.holders.into_iter().find(|holder| holder.token == Some(token))
    }

    /// The store's entry for a claim. After a hand-off inside a client, a guard's may still be a waiter's.
    fn claim(&self, name: &str, token: Token) -> Option<Entry> {
        let queue = self.store.inspect(name).now_or_never().unwrap().unwrap();
        queue.holders.into_iter().chain(queue.waiters).find(|claim| claim.token == Some(token))
    }

    /// Loss is told first: the store has every claim that a guard trusts, for a margin longer.
    pub(crate) fn check_trust(&self) {
        let trusted: Vec<_> =
            self.past().guards.iter().filter(|(_, held)| held.is_held()).cloned().collect();
        for (call, held) in trusted {
            let trusted_for = held.valid_until() - Instant::now().into_std();
            for name in &call.names {
                let token = held.token_of(name).unwrap();
                let kept_for = self.claim(name, token).and_then(|claim| claim.lease_left);
                self.expect(kept_for > Some(trusted_for), || {
                    format!("{held:?} is trusted for {trusted_for:?} and kept for {kept_for:?}")
                });
            }
        }
    }

    /// Checks a new guard against all earlier ones.
    pub(crate) fn granted(&self, call: &Call, held: &Held) {
        self.log(format!("call {} gets {held:?}", call.step));
        self.expect(held.is_held(), || "a guard starts out lost".into());
        let guards = self.past().guards.clone();
        for name in &call.names {
            let token = held.token_of(name).unwrap();
            let mut modes = vec![call.mode];
            for (other, theirs) in &guards {
                let Some(earlier) = theirs.token_of(name) else { continue };
                modes.extend(theirs.is_held().then_some(other.mode));
                let fenced = [call.mode, other.mode].contains(&Mode::Exclusive);
                self.expect(!fenced || token > earlier, || format!("{token} follows {earlier}"));
                let jumped = (self.is_ahead(call, other) && token > earlier)
                    || (self.is_ahead(other, call) && earlier > token);
                self.expect(!jumped, || format!("out of order with call {}", other.step));
            }
            let fit = modes.len() <= call.mode.capacity() && modes.iter().all(|&m| m == call.mode);
            self.expect(fit, || format!("{name} is held as {modes:?} at once"));
        }
        if let ([name], false) = (&*call.names, self.weather == Weather::Storm) {
            // A renewal makes up for a lost hint.
            let limit = if self.weather == Weather::Calm { PROMPT } else { PROMPT + LEASE / 3 };
            let delay = self.holder(name, held.token()).and_then(|holder| holder.held_for);
            self.expect(delay <= Some(limit), || format!("the grant took {delay:?} to arrive"));
        }
        let is_early = |name: &&String| self.holder(name, held.token_of(name).unwrap()).is_none();
        let early = call.names.iter().filter(is_early).count();
        self.past().hand_offs += early;
        self.past().guards.push((call.clone(), held.clone()));
        self.check_trust();
    }

    /// Whether `first` is sure to queue ahead. A claim that expires or is revoked queues again.
    fn is_ahead(&self, first: &Call, second: &Call) -> bool {
        let in_order = if first.client == second.client {
            first.step < second.step
        } else {
            first.at + PROMPT < second.at
        };
        in_order && first.names.len() == 1 && self.weather != Weather::Storm && !self.has_takeovers
    }
}
