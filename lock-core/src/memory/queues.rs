//! The in-memory store's data: the plainest form of what every backend keeps.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Client;
use crate::store::{Claim, ClaimId, Moment, Op, State};
use crate::{Entry, Mode, Queue, Token};

/// A lock's prefix and name.
pub(super) type Key = (Arc<str>, Arc<str>);

struct Row {
    key: Key,
    mode: Mode,
    token: Token,
    expires: Moment,
    granted: Option<Moment>,
    revoked: bool,
    client: Arc<Client>,
}

/// One name's claims, by ticket.
#[derive(Default)]
struct Tickets {
    holders: BTreeMap<Token, ClaimId>,
    waiters: BTreeMap<Token, ClaimId>,
}

#[derive(Default)]
pub(super) struct Queues {
    rows: HashMap<ClaimId, Row>,
    queues: BTreeMap<Key, Tickets>,
    expiries: BTreeSet<(Moment, ClaimId)>,
    last_token: Option<Token>,
}

impl Queues {
    pub(super) fn apply(&mut self, client: &Arc<Client>, op: &Op, now: Moment) -> State {
        let id = op.claim().id;
        match op {
            Op::Join(claim) | Op::Try(claim) if !self.rows.contains_key(&id) => {
                match self.join(client, claim, now) {
                    State::Waiting { .. } if matches!(op, Op::Try(_)) => {
                        self.remove(&[id], now);
                        State::Busy
                    }
                    state => state,
                }
            }
            Op::Join(_) | Op::Try(_) | Op::Check(_) => self.state(id, now),
            Op::Withdraw(_) => {
                let state = self.rows.get(&id).map_or(State::Gone, |row| {
                    if row.revoked { State::Revoked } else { State::Withdrawn }
                });
                self.remove(&[id], now);
                state
            }
        }
    }

    fn join(&mut self, client: &Arc<Client>, claim: &Claim, now: Moment) -> State {
        let key = client.key(claim.name.clone());
        // The claims with slots all agree, so the last of them speaks for the rest.
        let slots = self
            .rows_of(&key)
            .rev()
            .map(|row| row.mode)
            .filter(|mode| matches!(mode, Mode::Slots(_)))
            .take(1);
        if let Some(theirs) = claim.mode.mismatch(slots) {
            return State::Mismatch(theirs);
        }
        let Ok(token) = Token::try_from(self.last_token.map_or(0, u64::from) + 1) else {
            return State::Gone;
        };
        self.last_token = Some(token);
        let expires = now + client.config.lease();
        self.queues.entry(key.clone()).or_default().waiters.insert(token, claim.id);
        self.expiries.insert((expires, claim.id));
        let row = Row {
            key: key.clone(),
            mode: claim.mode,
            token,
            expires,
            granted: None,
            revoked: false,
            client: client.clone(),
        };
        self.rows.insert(claim.id, row);
        self.grant(&key, now, Some(claim.id));
        self.state(claim.id, now)
    }

    pub(super) fn renew(&mut self, id: ClaimId, now: Moment) -> State {
        if let Some(row) = self.rows.get_mut(&id).filter(|row| !row.revoked) {
            self.expiries.remove(&(row.expires, id));
            row.expires = now + row.client.config.lease();
            self.expiries.insert((row.expires, id));
        }
        self.state(id, now)
    }

    fn state(&self, id: ClaimId, now: Moment) -> State {
        match self.rows.get(&id) {
            None => State::Gone,
            Some(Row { revoked: true, .. }) => State::Revoked,
            Some(&Row { granted: Some(_), token, expires, .. }) => {
                State::Held { token, until: expires }
            }
            // Any call expires every claim that is due, so the next expiry of all will do.
            Some(row) => State::Waiting {
                until: row.expires,
                recheck: self.expiries.first().map(|(at, _)| at.since(now)),
            },
        }
    }

    pub(super) fn expire_due(&mut self, now: Moment) {
        let due: Vec<ClaimId> =
            self.expiries.iter().take_while(|(at, _)| *at <= now).map(|&(_, id)| id).collect();
        self.remove(&due, now);
    }

    /// Deletes the holders of `name` under every prefix.
    pub(super) fn expire_holders(&mut self, name: &str, now: Moment) -> bool {
        let holders =
            self.rows.iter().filter(|(_, row)| &*row.key.1 == name && row.granted.is_some());
        let ids: Vec<ClaimId> =
            holders.inspect(|&(&id, row)| row.client.wake(id)).map(|(&id, _)| id).collect();
        self.remove(&ids, now);
        !ids.is_empty()
    }

    /// Deletes all of these claims before it grants any behind them.
    fn remove(&mut self, ids: &[ClaimId], now: Moment) {
        let mut keys = BTreeSet::new();
        for (id, row) in ids.iter().filter_map(|id| self.rows.remove_entry(id)) {
            self.expiries.remove(&(row.expires, id));
            if let Some(Tickets { holders, waiters }) = self.queues.get_mut(&row.key) {
                holders.remove(&row.token).or_else(|| waiters.remove(&row.token));
            }
            keys.insert(row.key);
        }
        keys.iter().for_each(|key| self.grant(key, now, None));
    }

    /// Grants what the admission rule admits, and wakes those that are not `asking` now.
    fn grant(&mut self, key: &Key, now: Moment, asking: Option<ClaimId>) {
        let Some(front) = self.rows_of(key).next().map(|row| row.mode) else {
            return drop(self.queues.remove(key));
        };
        let Some(Tickets { holders, waiters }) = self.queues.get_mut(key) else { return };
        while let Some(next) = waiters.first_entry()
            && let Some(row) = self.rows.get_mut(next.get())
            && front.admits(holders.len(), row.mode)
        {
            let id = next.remove();
            holders.insert(row.token, id);
            row.granted = Some(now);
            if asking != Some(id) {
                row.client.wake(id);
            }
        }
    }

    pub(super) fn revoke(&mut self, key: &Key, token: Token) -> bool {
        let Some(&id) = self.queues.get(key).and_then(|queue| queue.holders.get(&token)) else {
            return false;
        };
        let Some(row) = self.rows.get_mut(&id) else { return false };
        row.revoked = true;
        row.client.wake(id);
        true
    }

    pub(super) fn inspect(&self, key: &Key, now: Moment) -> Queue {
        let entry = |row: &Row| Entry {
            label: row.client.config.label().to_owned(),
            mode: row.mode,
            token: Some(row.token),
            held_for: row.granted.map(|at| now.since(at)),
            lease_left: Some(row.expires.since(now)),
            revoked: row.revoked,
        };
        let (holders, waiters) =
            self.rows_of(key).map(entry).partition(|entry| entry.held_for.is_some());
        Queue { name: key.1.to_string(), holders, waiters }
    }

    /// The keys with claims, in order, from `first` on.
    pub(super) fn keys(&self, first: Key) -> impl Iterator<Item = &Key> {
        self.queues.range(first..).map(|(key, _)| key)
    }

    fn rows_of(&self, key: &Key) -> impl DoubleEndedIterator<Item = &Row> + use<'_> {
        self.queues
            .get(key)
            .into_iter()
            .flat_map(|queue| queue.holders.values().chain(queue.waiters.values()))
            .filter_map(|id| self.rows.get(id))
    }
}
