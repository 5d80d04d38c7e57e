//! Answers a call's operations, in as many rounds as that takes.
//!
//! The first round guesses that new claims find their queues empty, and is usually the last. More
//! follow to look at a queue, or to delete expired claims.

use foldhash::HashMap;
use lock_core::store::{Claim, Op, State, StoreError};
use lock_core::{Config, Mode, Token};

use crate::addition::additions;
use crate::failure::Failure;
use crate::front::{Entry, Front};
use crate::pool::{Link, Pool};
use crate::round::{Round, Sight};
use crate::row::Row;
use crate::waiters::Waiters;
use crate::waves::{self, Placed};

/// How many rows of a queue to read at first. A waiter among them knows how soon to poll.
const WINDOW: usize = 32;
/// By what factor to widen that.
const GROWTH: usize = 8;

pub(crate) type Answer = Result<State, StoreError>;

pub(crate) struct Batch<'a> {
    config: &'a Config,
    waiters: &'a Waiters,
    ops: &'a [Op],
    /// Whether checks also extend their claims.
    renews: bool,
    answers: Vec<Option<Answer>>,
}

/// What an operation needs next.
enum Step {
    Answer(Answer),
    Look,
    Reap,
    Record(Token),
    Add,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(
        config: &'a Config,
        waiters: &'a Waiters,
        ops: &'a [Op],
        renews: bool,
    ) -> Self {
        Self { config, waiters, ops, renews, answers: vec![None; ops.len()] }
    }

    pub(crate) async fn run(&mut self, pool: &Pool) -> Result<(), Failure> {
        self.waiters.leave(self.ops);
        let mut link = pool.link().await?;
        for wave in waves::split(self.ops) {
            self.settle(&mut link, wave).await?;
        }
        Ok(())
    }

    /// The answers so far, and the error of `outcome` for the rest.
    pub(crate) fn finish(self, outcome: Result<(), Failure>) -> Vec<Answer> {
        let error = outcome.err().map(StoreError::from);
        let error =
            || error.clone().unwrap_or(StoreError::Unavailable("it did not answer in time".into()));
        self.answers.into_iter().map(|answer| answer.unwrap_or_else(|| Err(error()))).collect()
    }

    async fn settle(
        &mut self,
        link: &mut Link<'_>,
        mut open: Vec<Placed<'a>>,
    ) -> Result<(), Failure> {
        let pause = link.epoch.pause();
        if let Some(pause) = &pause {
            for (place, _) in open.extract_if(.., |(_, op)| matches!(op, Op::Join(_) | Op::Try(_)))
            {
                self.answer(place, Err(pause.clone()));
            }
        }
        let mut round = self.first_round(&open, pause.is_some());
        while !open.is_empty() {
            let mut sight = round.run(link, self.config).await?;
            round = Round::default();
            // Nobody is judged by a queue until its expired claims are deleted.
            for (name, front) in
                sight.fronts.extract_if(|_, front| front.rows.iter().any(Row::is_expired))
            {
                round
                    .reap
                    .extend(front.rows.iter().filter(|row| row.is_expired()).map(|row| row.id));
                round.windows.insert(name, front.window.saturating_mul(GROWTH));
            }
            let mut entrants = Vec::new();
            for (place, op) in std::mem::take(&mut open) {
                let claim = op.claim();
                match self.step(op, &sight, pause.as_ref()) {
                    // An earlier operation has yet to add this claim.
                    Step::Answer(Ok(State::Gone)) if round.read.contains(&claim.id) => {}
                    Step::Answer(answer) => {
                        self.waiters.note(claim, &answer, sight.rows.get(&claim.id), !self.renews);
                        self.answer(place, answer);
                        continue;
                    }
                    Step::Look => look(&mut round, claim, sight.fronts.get(&*claim.name)),
                    Step::Reap => round.reap.push(claim.id),
                    Step::Record(token) => round.record.push((claim.id, token)),
                    Step::Add => entrants.push(op),
                }
                round.read.push(claim.id);
                open.push((place, op));
            }
            // A name's new claims keep their order, so none is added while one needs a look.
            entrants.retain(|op| !round.windows.contains_key(&*op.claim().name));
            for op in &entrants {
                look(&mut round, op.claim(), sight.fronts.get(&*op.claim().name));
            }
            round.add = additions(&entrants, &sight.fronts);
            // A queue that is about to be read again may have been cut short.
            sight.fronts.retain(|name, _| !round.windows.contains_key(name));
            self.waiters.watch(&sight.fronts, pause.is_none());
        }
        Ok(())
    }

    fn first_round(&self, wave: &[Placed<'a>], is_paused: bool) -> Round<'a> {
        let (mut round, mut entrants) = (Round::default(), Vec::new());
        for &(_, op) in wave {
            let claim = op.claim();
            match op {
                Op::Withdraw(_) => round.withdraw.push(claim.id),
                Op::Join(_) | Op::Try(_) => entrants.push(op),
                Op::Check(_) if self.renews => round.extend.push(claim.id),
                Op::Check(_) => {}
            }
            if !matches!(op, Op::Withdraw(_)) {
                round.read.push(claim.id);
                match self.waiters.unrecorded(claim) {
                    // A store that has lost data may have the claims ahead again.
                    Some(token) if !is_paused => round.record.push((claim.id, token)),
                    None if !self.waiters.is_contended(&claim.name) => {}
                    _ => look(&mut round, claim, None),
                }
            }
        }
        round.add = additions(&entrants, &HashMap::default());
        // A try that is likely to be refused looks first, which costs no commit.
        round.add.retain(|new| !new.needs_view || !round.windows.contains_key(&*new.claim.name));
        round
    }

    fn step(&self, op: &Op, sight: &Sight<'_>, pause: Option<&StoreError>) -> Step {
        let claim = op.claim();
        let state = |state: State| Step::Answer(Ok(state));
        let front = sight.fronts.get(&*claim.name);
        if let Op::Withdraw(_) = op {
            return state(sight.withdrawn.get(&claim.id).copied().unwrap_or(State::Gone));
        }
        let Some(row) = sight.rows.get(&claim.id) else {
            if let Op::Check(_) = op {
                return state(State::Gone);
            }
            return match front.map(|front| front.entry(claim.mode, matches!(op, Op::Join(_)))) {
                Some(Entry::Allowed) => Step::Add,
                Some(Entry::Refused(refusal)) => state(refusal),
                Some(Entry::Unknown) | None => Step::Look,
            };
        };
        if row.is_expired() {
            return Step::Reap;
        }
        if row.is_revoked {
            return state(State::Revoked);
        }
        let until = sight.sent + row.lease_left.min(self.config.lease());
        let is_granted = if row.is_recorded {
            Some(true)
        } else {
            front.and_then(|front| front.grants(row.token))
        };
        let was_told = self.waiters.unrecorded(claim) == Some(row.token);
        match (is_granted, pause) {
            (None, _) => Step::Look,
            (Some(false), _) => {
                state(State::Waiting { until, recheck: front.and_then(|front| front.recheck) })
            }
            // Only a grant that this client knew of is sure not to have been passed on since.
            (Some(true), Some(pause))
                if !(row.is_recorded || was_told) || self.waiters.has(claim) =>
            {
                Step::Answer(Err(pause.clone()))
            }
            // A waiter does not wait for the record of its grant.
            (Some(true), _) if row.is_recorded || self.waiters.has(claim) => {
                state(State::Held { token: row.token, until })
            }
            (Some(true), _) => Step::Record(row.token),
        }
    }

    fn answer(&mut self, place: usize, answer: Answer) {
        if let Some(slot) = self.answers.get_mut(place) {
            *slot = Some(answer);
        }
    }
}

/// Has the round read the claim's queue, and more of it than `seen` if that was cut short.
fn look<'a>(round: &mut Round<'a>, claim: &'a Claim, seen: Option<&Front>) {
    let wanted = match (seen, claim.mode) {
        (Some(seen), _) => (seen.rows.len() + 1) * GROWTH,
        (None, Mode::Slots(slots)) => slots as usize + WINDOW,
        (None, _) => WINDOW,
    };
    let window = round.windows.entry(&claim.name).or_default();
    *window = wanted.max(*window);
}
