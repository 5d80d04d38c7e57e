//! How one name's queue changes, with no I/O and no clock of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::op::{Op, State};
use crate::claim::{Claim, ClaimId, Mode};
use crate::clock::Moment;
use crate::config::Config;
use crate::queue::{Entry, Queue};
use crate::token::Token;

/// One claim as a store keeps it. Its times are on the store's clock, as [`Context::now`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredClaim {
    /// The id that its client drew.
    pub id: ClaimId,
    /// Which claims it can be granted beside.
    pub mode: Mode,
    /// Its place in the queue, and its fencing token.
    pub token: Token,
    /// Its client's `label` option.
    pub label: Arc<str>,
    /// Its client's [`Context::client`].
    pub client: u64,
    /// When its lease ends.
    pub expires_at: Duration,
    /// When it was granted, if it has been.
    pub granted_at: Option<Duration>,
    /// Whether its holder has been asked to let go.
    pub revoked: bool,
}

/// Who changes a [`ClaimQueue`], and when.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The client's configuration, for its lease and label.
    pub config: &'a Config,
    /// A number that says whom to notify about a claim. A store that cannot notify gives 0.
    pub client: u64,
    /// The time on the store's clock, since any fixed point.
    pub now: Duration,
    /// A moment on the client's clock, read before `now` was.
    pub sent: Moment,
}

/// The claims on one name, and the rules by which they join, expire, are granted and are revoked.
///
/// A store that can read and write a queue atomically needs no logic of its own: it collects the
/// name's [`StoredClaim`]s into this, calls a method, and writes [`claims`](Self::claims) back.
/// The conformance suite holds every other store to the same answers.
///
/// ```
/// use fencelock::store::{Claim, ClaimId, ClaimQueue, Context, Moment, Op, State};
/// use fencelock::{Mode, Token};
/// let config = "memory://".parse()?;
/// let context = Context { config: &config, client: 0, now: Default::default(), sent: Moment::now() };
/// let claim = || Claim { name: "report".into(), id: ClaimId::random(), mode: Mode::Exclusive };
///
/// let mut queue = ClaimQueue::default();
/// assert!(matches!(queue.apply(&Op::Join(claim()), "1".parse()?, context), State::Held { .. }));
/// assert_eq!(queue.apply(&Op::Try(claim()), "2".parse()?, context), State::Busy);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ClaimQueue {
    holders: BTreeMap<Token, StoredClaim>,
    waiters: BTreeMap<Token, StoredClaim>,
    tokens: HashMap<ClaimId, Token>,
    expiries: BTreeSet<(Duration, ClaimId)>,
    to_notify: Vec<ClaimId>,
}

impl ClaimQueue {
    /// Carries out `op`. If that adds a claim, it gets `next_token`, which must be above all
    /// earlier tokens of the name.
    pub fn apply(&mut self, op: &Op, next_token: Token, context: Context) -> State {
        let claim = op.claim();
        self.expire(context.now);
        match op {
            Op::Withdraw(_) => return self.withdraw(claim.id, context.now),
            Op::Join(_) | Op::Try(_) if self.get(claim.id).is_none() => {
                if let Some(theirs) = claim.mode.mismatch(self.last_with_slots()) {
                    return State::Mismatch(theirs);
                }
                let is_next = self.waiters.is_empty() && self.admits(claim.mode);
                if matches!(op, Op::Try(_)) && !is_next {
                    return State::Busy;
                }
                self.insert(new_claim(claim, next_token, is_next, context));
            }
            Op::Join(_) | Op::Try(_) | Op::Check(_) => {}
        }
        match (op, self.state(claim.id, context)) {
            (Op::Join(_), waiting @ State::Waiting { until, .. }) => {
                self.behind(claim.id, until).unwrap_or(waiting)
            }
            (_, state) => state,
        }
    }

    /// Gives the claim a new lease, unless it has expired or is revoked.
    pub fn renew(&mut self, id: ClaimId, context: Context) -> State {
        self.expire(context.now);
        if self.get(id).is_some_and(|claim| !claim.revoked)
            && let Some(claim) = self.remove(id)
        {
            self.insert(StoredClaim { expires_at: context.now + context.config.lease(), ..claim });
        }
        self.state(id, context)
    }

    /// Deletes the claim, and answers as [`Op::Withdraw`] does.
    pub fn withdraw(&mut self, id: ClaimId, now: Duration) -> State {
        self.expire(now);
        let removed = self.remove(id);
        self.grant(now);
        match removed {
            Some(StoredClaim { revoked: true, .. }) => State::Revoked,
            Some(_) => State::Withdrawn,
            None => State::Gone,
        }
    }

    /// Revokes the holder that has `token`, and says whether there is one.
    pub fn revoke(&mut self, token: Token, now: Duration) -> bool {
        self.expire(now);
        let Some(holder) = self.holders.get_mut(&token) else { return false };
        holder.revoked = true;
        self.to_notify.push(holder.id);
        true
    }

    /// Deletes all claims whose leases have ended, and only then grants those behind them.
    pub fn expire(&mut self, now: Duration) {
        while let Some(&(at, id)) = self.expiries.first()
            && at <= now
        {
            self.expiries.pop_first();
            self.remove(id);
        }
        self.grant(now);
    }

    /// The claims that were granted or revoked since the last call, whose clients should be told.
    pub fn take_notifications(&mut self) -> impl Iterator<Item = &StoredClaim> {
        std::mem::take(&mut self.to_notify).into_iter().filter_map(|id| self.get(id))
    }

    /// Every claim, in the order of the queue.
    pub fn claims(&self) -> impl DoubleEndedIterator<Item = &StoredClaim> {
        self.holders.values().chain(self.waiters.values())
    }

    /// The queue as users see it.
    pub fn inspect(&mut self, name: &str, now: Duration) -> Queue {
        self.expire(now);
        let entry = |claim: &StoredClaim| Entry {
            label: claim.label.to_string(),
            mode: claim.mode,
            token: Some(claim.token),
            held_for: claim.granted_at.map(|at| now.saturating_sub(at)),
            lease_left: Some(claim.expires_at.saturating_sub(now)),
            revoked: claim.revoked,
        };
        Queue {
            name: name.to_owned(),
            holders: self.holders.values().map(entry).collect(),
            waiters: self.waiters.values().map(entry).collect(),
        }
    }

    fn state(&self, id: ClaimId, Context { now, sent, .. }: Context) -> State {
        let Some(claim) = self.get(id) else { return State::Gone };
        let until = sent + claim.expires_at.saturating_sub(now);
        match claim {
            StoredClaim { revoked: true, .. } => State::Revoked,
            StoredClaim { granted_at: Some(_), .. } => State::Held { token: claim.token, until },
            // Nobody is notified of an expiry, so the waiter asks again at the next one.
            _ => {
                let recheck = self.expiries.first().map(|(at, _)| at.saturating_sub(now));
                State::Waiting { until, recheck }
            }
        }
    }

    /// The answer for a waiter that is directly behind its own client's exclusive claim.
    fn behind(&self, id: ClaimId, until: Moment) -> Option<State> {
        let token = *self.tokens.get(&id)?;
        let (_, ahead) =
            self.waiters.range(..token).next_back().or(self.holders.last_key_value())?;
        let is_own = ahead.mode == Mode::Exclusive && ahead.id.has_same_client(id);
        is_own.then_some(State::Behind { until, token, predecessor: ahead.token })
    }

    fn grant(&mut self, now: Duration) {
        while self.waiters.first_key_value().is_some_and(|(_, next)| self.admits(next.mode))
            && let Some((token, claim)) = self.waiters.pop_first()
        {
            self.to_notify.push(claim.id);
            self.holders.insert(token, StoredClaim { granted_at: Some(now), ..claim });
        }
    }

    /// Whether a claim of this mode can be granted beside the holders.
    fn admits(&self, mode: Mode) -> bool {
        let front = self.holders.values().next().map_or(mode, |holder| holder.mode);
        front.admits(self.holders.len(), mode)
    }

    /// The claims with slots all agree on their number, so the last one speaks for the rest.
    fn last_with_slots(&self) -> impl Iterator<Item = Mode> {
        let modes = self.claims().rev().map(|claim| claim.mode);
        modes.filter(|mode| matches!(mode, Mode::Slots(_))).take(1)
    }

    fn get(&self, id: ClaimId) -> Option<&StoredClaim> {
        let token = self.tokens.get(&id)?;
        self.holders.get(token).or_else(|| self.waiters.get(token))
    }

    fn insert(&mut self, claim: StoredClaim) {
        self.tokens.insert(claim.id, claim.token);
        self.expiries.insert((claim.expires_at, claim.id));
        let part = if claim.granted_at.is_some() { &mut self.holders } else { &mut self.waiters };
        part.insert(claim.token, claim);
    }

    fn remove(&mut self, id: ClaimId) -> Option<StoredClaim> {
        let token = self.tokens.remove(&id)?;
        let claim = self.holders.remove(&token).or_else(|| self.waiters.remove(&token))?;
        self.expiries.remove(&(claim.expires_at, id));
        Some(claim)
    }
}

fn new_claim(claim: &Claim, token: Token, is_granted: bool, context: Context) -> StoredClaim {
    StoredClaim {
        id: claim.id,
        mode: claim.mode,
        token,
        label: context.config.label().into(),
        client: context.client,
        expires_at: context.now + context.config.lease(),
        granted_at: is_granted.then_some(context.now),
        revoked: false,
    }
}

impl FromIterator<StoredClaim> for ClaimQueue {
    fn from_iter<I: IntoIterator<Item = StoredClaim>>(claims: I) -> Self {
        let mut queue = Self::default();
        claims.into_iter().for_each(|claim| queue.insert(claim));
        queue
    }
}
