//! Reads queues from the file, changes them with [`ClaimQueue`], and writes the changes back.

use std::collections::{BTreeSet, HashMap};

use lock_core::store::{Claim, ClaimQueue, Context, Moment, Op, State, StoredClaim};
use lock_core::{Config, Mode, Queue, Token};
use serde::Serialize;
use sqlx::SqliteConnection;

use crate::clock::{micros, uptime, wall_micros};
use crate::failure::{Failure, Result};
use crate::row::Row;

/// How many claims are read from the front of a queue at first. So a long queue costs no more than
/// a short one.
const FRONT: usize = 16;

// A transaction is two requests to the driver, so that it has the write lock only briefly.
const LOAD: &str = include_str!("load.sql");
const BEGIN_AND_LOAD: &str = concat!("BEGIN IMMEDIATE;", include_str!("load.sql"));
const SAVE_AND_COMMIT: &str = concat!(include_str!("save.sql"), "; COMMIT");

/// The names and the claims that a call is about.
pub(crate) struct Wanted<'a> {
    names: BTreeSet<&'a str>,
    ids: Vec<String>,
    /// A claim with slots must agree with the others of its name, even with those far back.
    names_with_slots: BTreeSet<&'a str>,
}

impl<'a> Wanted<'a> {
    pub(crate) fn names(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { names: names.into_iter().collect(), ids: vec![], names_with_slots: BTreeSet::new() }
    }

    pub(crate) fn claims(claims: impl IntoIterator<Item = &'a Claim>) -> Self {
        let mut wanted = Self::names([]);
        for claim in claims {
            wanted.names.insert(&claim.name);
            wanted.ids.push(claim.id.to_string());
            if let Mode::Slots(_) = claim.mode {
                wanted.names_with_slots.insert(&claim.name);
            }
        }
        wanted
    }
}

/// A copy in memory of some queues, or of their fronts and the wanted claims.
pub(crate) struct Queues<'a> {
    context: Context<'a>,
    queues: HashMap<String, ClaimQueue>,
    /// The claims as the file has them.
    stored: HashMap<Token, StoredClaim>,
    /// The last claim of each front that may have unread claims behind it.
    front_ends: Vec<(String, Token)>,
    /// The token of each name's last claim, as the file has it.
    last_claims: HashMap<String, Token>,
    last_token: i64,
}

impl<'a> Queues<'a> {
    /// Runs `change` on the wanted queues in one transaction, and writes what it has changed.
    pub(crate) async fn change<T>(
        file: &mut SqliteConnection,
        config: &'a Config,
        wanted: &Wanted<'_>,
        change: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (queues, outcome) = Self::run(file, BEGIN_AND_LOAD, config, wanted, change).await?;
        let (deleted, written) = queues.changes();
        sqlx::query(if deleted.is_empty() && written.is_empty() {
            "COMMIT"
        } else {
            SAVE_AND_COMMIT
        })
        .bind(config.prefix())
        .bind(json(&deleted)?)
        .bind(json(&written)?)
        .bind(queues.last_token)
        .bind(micros(queues.context.now))
        .execute(file)
        .await?;
        Ok(outcome)
    }

    /// Runs `change` with no write lock, and gives its outcome only if there is nothing to write.
    pub(crate) async fn poll<T>(
        file: &mut SqliteConnection,
        config: &'a Config,
        wanted: &Wanted<'_>,
        change: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let (queues, outcome) = Self::run(file, LOAD, config, wanted, change).await?;
        let (deleted, written) = queues.changes();
        Ok((deleted.is_empty() && written.is_empty()).then_some(outcome))
    }

    /// Reads the whole of the wanted queues.
    pub(crate) async fn read(
        file: &mut SqliteConnection,
        config: &'a Config,
        wanted: &Wanted<'_>,
    ) -> Result<Self> {
        Self::load(file, LOAD, config, wanted, usize::MAX).await
    }

    /// Runs `change` on as much of the wanted queues as it needs.
    ///
    /// If the last claim of a front still waits afterwards, no claim behind it can have been
    /// granted, so the unread ones make no difference. Otherwise this reads more and starts again.
    async fn run<T>(
        file: &mut SqliteConnection,
        first_load: &'static str,
        config: &'a Config,
        wanted: &Wanted<'_>,
        change: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<(Self, T)> {
        let (mut sql, mut front) = (first_load, FRONT);
        loop {
            let mut queues = Self::load(file, sql, config, wanted, front).await?;
            let outcome = change(&mut queues)?;
            if queues.front_ends.iter().all(|(name, token)| queues.is_waiting(name, *token)) {
                return Ok((queues, outcome));
            }
            (sql, front) = (LOAD, front.saturating_mul(16));
        }
    }

    async fn load(
        file: &mut SqliteConnection,
        sql: &'static str,
        config: &'a Config,
        wanted: &Wanted<'_>,
        front: usize,
    ) -> Result<Self> {
        let (last_token, rows): (i64, String) = sqlx::query_as(sql)
            .bind(config.prefix())
            .bind(json(&wanted.names)?)
            .bind(i64::try_from(front).unwrap_or(i64::MAX))
            .bind(json(&wanted.ids)?)
            .bind(json(&wanted.names_with_slots)?)
            .bind(micros(uptime()))
            .fetch_one(file)
            .await?;
        // The clocks are read under the write lock, so that changes are in the order of their times.
        // The client's is first, so that a lease never seems longer than it is.
        let sent = Moment::now();
        let context = Context { config, client: 0, now: uptime(), sent };

        let mut rows: Vec<Row> = serde_json::from_str(&rows).map_err(Failure::damaged)?;
        rows.sort_unstable_by_key(|row| row.token);

        let (mut stored, mut front_ends) = (HashMap::new(), Vec::new());
        let mut by_name: HashMap<String, Vec<StoredClaim>> = HashMap::new();
        for row in rows {
            let (claim, claims) = (row.claim()?, by_name.entry(row.name.clone()).or_default());
            claims.push(claim.clone());
            stored.insert(row.token, claim);
            if claims.len() == front {
                front_ends.push((row.name, row.token));
            }
        }
        let last = |(name, claims): (&String, &Vec<StoredClaim>)| {
            Some((name.clone(), claims.last()?.token))
        };
        let last_claims = by_name.iter().filter_map(last).collect();
        let queues = by_name.into_iter().map(|(name, claims)| (name, claims.into_iter().collect()));
        Ok(Self { context, queues: queues.collect(), stored, front_ends, last_claims, last_token })
    }

    pub(crate) fn apply(&mut self, op: &Op) -> Result<State> {
        // The wall clock keeps tokens rising if the counter is lost, with the file or in a power cut.
        self.last_token = self.last_token.saturating_add(1).max(wall_micros());
        let token = Token::try_from(self.last_token).map_err(Failure::damaged)?;
        let context = self.context;
        let name = &*op.claim().name;
        let state = match self.queue(name).apply(op, token, context) {
            // Before the last claim there may be some that were not read, between these two.
            State::Behind { until, predecessor, .. }
                if self.last_claims.get(name) > Some(&predecessor) =>
            {
                State::Waiting { until, recheck: None }
            }
            state => state,
        };
        Ok(self.polling(op.claim(), state))
    }

    pub(crate) fn renew(&mut self, claim: &Claim) -> State {
        let context = self.context;
        let state = self.queue(&claim.name).renew(claim.id, context);
        self.polling(claim, state)
    }

    pub(crate) fn revoke(&mut self, name: &str, token: Token) -> bool {
        let now = self.context.now;
        self.queue(name).revoke(token, now)
    }

    pub(crate) fn inspect(&mut self, name: &str) -> Queue {
        let now = self.context.now;
        self.queue(name).inspect(name, now)
    }

    /// The tokens of the claims that are gone, and the rows of those that are new or different.
    fn changes(&self) -> (BTreeSet<Token>, Vec<Row>) {
        let mut deleted: BTreeSet<Token> = self.stored.keys().copied().collect();
        let mut written = Vec::new();
        for (name, queue) in &self.queues {
            for claim in queue.claims() {
                deleted.remove(&claim.token);
                if self.stored.get(&claim.token) != Some(claim) {
                    written.push(Row::new(name, claim));
                }
            }
        }
        (deleted, written)
    }

    /// A file cannot notify a waiter, so the waiter is told to poll.
    fn polling(&mut self, claim: &Claim, state: State) -> State {
        let State::Waiting { until, .. } = state else { return state };
        let waiters = self.queue(&claim.name).claims().filter(|other| other.granted_at.is_none());
        let ahead = waiters.take_while(|other| other.id != claim.id).take(FRONT - 1).count();
        State::Polling { until, ahead: 1 + ahead as u32 }
    }

    fn is_waiting(&self, name: &str, token: Token) -> bool {
        let mut claims = self.queues.get(name).into_iter().flat_map(ClaimQueue::claims);
        claims.any(|claim| claim.token == token && claim.granted_at.is_none())
    }

    fn queue(&mut self, name: &str) -> &mut ClaimQueue {
        self.queues.entry(name.to_owned()).or_default()
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Failure::damaged)
}
