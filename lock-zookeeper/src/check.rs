//! Finds out where claims stand, and watches what they wait for.

use std::sync::Arc;

use lock_core::store::{Claim, Moment, Op, State, StoreError};
use lock_core::{Mode, Token};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::oneshot;

use crate::book::Book;
use crate::connection::{Connection, Watch, lock};
use crate::error::{Result, at, lost};
use crate::layout::Mark;
use crate::line::{Line, Look};
use crate::multi::{Found, Read, Write};

/// The names whose nodes could not be read, and why.
type Refusals = FxHashMap<Arc<str>, StoreError>;

/// What a read is about.
enum Subject {
    Listing { edition: u64 },
    Node(Box<str>),
}

type Question = (Arc<str>, Subject);

impl Connection {
    /// Commits a write that changes nothing, which proves earlier heartbeats.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let check = Write::Check(self.settings.layout.locks.clone(), -1);
        self.commit_one(vec![check]).await.map(drop)
    }

    pub(crate) async fn renew(&self, claims: &[Claim]) -> Result<Vec<Result<State>>> {
        self.confirm().await?;
        let ops: Vec<Op> = claims.iter().cloned().map(Op::Check).collect();
        let refusals = self.refresh(&ops.iter().collect::<Vec<_>>()).await?;
        let expires = Moment::now() + self.lease();
        let mut book = self.book()?;
        let answers = claims.iter().map(|claim| {
            let own = book.find(claim).and_then(|(line, at)| line.node_mut(at)?.own.as_mut());
            match own {
                // This renewal is from before the claim was gone, and it is being made again.
                Some(own) if !own.accepted => return Err(lost()),
                Some(own) if !own.revoked => own.expires = expires,
                _ => {}
            }
            self.answer(&mut book, claim, refusals.get(&claim.name))
        });
        let answers = answers.collect();
        self.attend(&mut book, claims.iter().map(|claim| &claim.name));
        Ok(answers)
    }

    /// Brings the book up to date for the claims of `ops`.
    pub(crate) async fn refresh(&self, ops: &[&Op]) -> Result<Refusals> {
        let mut refusals = Refusals::default();
        let (mut questions, mut names) = questions(&mut *self.book()?, ops);
        while !questions.is_empty() {
            let layout = &self.settings.layout;
            let reads = questions.iter().map(|(name, subject)| match subject {
                Subject::Listing { .. } => Read::Children(layout.queue(name)),
                Subject::Node(child) => Read::Data(layout.node(name, child)),
            });
            let found = self.read(&reads.collect::<Vec<_>>()).await?;
            let mut book = self.book()?;
            for (question, found) in questions.drain(..).zip(found) {
                self.learn(&mut book, question, found, &mut refusals);
            }
            // A grant may have made a first waiter of a node that no listing has shown yet.
            names.retain(|name| match book.lines.get(name) {
                Some(line) if matches!(line.look(), Look::Listing) => {
                    questions.push((name.clone(), Subject::Listing { edition: line.edition }));
                    false
                }
                _ => true,
            });
        }
        Ok(refusals)
    }

    fn learn(
        &self,
        book: &mut Book,
        (name, subject): Question,
        found: Found,
        refusals: &mut Refusals,
    ) {
        let child = match (subject, &found) {
            (Subject::Node(child), Found::Nothing) => return book.remove(&name, &child),
            (Subject::Node(child), _) => child,
            (Subject::Listing { edition }, _) => {
                return match found {
                    Found::Children(children) => book.relist(&name, edition, children),
                    Found::Refused(error) => {
                        refusals
                            .insert(name.clone(), at(&self.settings.layout.queue(&name), error));
                    }
                    _ => book.relist(&name, edition, Vec::new()),
                };
            }
        };
        let line = book.lines.get_mut(&name);
        let own = line.and_then(|line| line.node_mut(line.find_child(&child)?)?.own.as_mut());
        match (own, found) {
            (Some(own), Found::Data(data, stat)) => {
                own.token = Token::try_from(stat.czxid).ok();
                match Mark::read(&data, &stat).0 {
                    Mark::Queued => own.is_marked = false,
                    Mark::Held => (own.is_marked, own.version) = (true, Some(stat.version)),
                    Mark::Revoked(_) => own.revoked = true,
                }
            }
            (Some(_), Found::Refused(error)) => {
                refusals.insert(name.clone(), at(&self.settings.layout.queue(&name), error));
            }
            _ => {}
        }
    }

    /// Accepts a claim that `op` has just added, or gives the answer with which it must go again.
    pub(crate) fn judge(
        &self,
        book: &mut Book,
        op: &Op,
        refusal: Option<&StoreError>,
    ) -> Option<Result<State>> {
        let (line, index) = book.find(op.claim())?;
        if line.nodes().get(index)?.own.as_ref()?.accepted || matches!(op, Op::Check(_)) {
            return None;
        }
        let ahead = line.nodes().range(..index).map(|node| node.place.mode);
        match (refusal, mismatch(op.claim().mode, ahead)) {
            (Some(refusal), _) => Some(Err(refusal.clone())),
            (_, Some(slots)) => Some(Ok(State::Mismatch(slots))),
            _ if matches!(op, Op::Try(_)) && index >= line.granted() => Some(Ok(State::Busy)),
            _ => {
                line.node_mut(index)?.own.as_mut()?.accepted = true;
                None
            }
        }
    }

    /// Where a claim stands by the book. A new grant is recorded in its node.
    pub(crate) fn answer(
        &self,
        book: &mut Book,
        claim: &Claim,
        refusal: Option<&StoreError>,
    ) -> Result<State> {
        let Some((line, index)) = book.find(claim) else { return Ok(State::Gone) };
        if let Some(refusal) = refusal {
            return Err(refusal.clone());
        }
        let is_granted = index < line.granted();
        let node = line.node_mut(index).ok_or_else(lost)?;
        let own = node.own.as_mut().ok_or_else(lost)?;
        let until = own.expires.min(lock(&self.heartbeat).until());
        if own.revoked {
            own.granted.get_or_insert_with(Moment::now);
            return Ok(State::Revoked);
        }
        if !is_granted && own.granted.is_none() {
            return Ok(State::Waiting { until, recheck: None });
        }
        own.granted.get_or_insert_with(Moment::now);
        if !own.is_marked {
            (own.is_marked, own.version) = (true, Some(1));
            let path = self.settings.layout.node(&claim.name, &node.child);
            let data = Mark::Held.write(self.settings.config.label());
            // It is sent without being awaited, since only inspection needs it. If it gets lost,
            // the next renewal reads that and sends it again.
            drop(self.client.set_data(&path, &data, Some(0)));
        }
        Ok(State::Held { token: own.token.ok_or_else(lost)?, until })
    }

    /// After a change to the lines of `names`: wakes the claims that it has granted, and watches
    /// what holds back the first waiter. A blocker of this client's own needs no watch.
    pub(crate) fn attend<'a>(
        &self,
        book: &mut Book,
        names: impl IntoIterator<Item = &'a Arc<str>>,
    ) {
        for name in names.into_iter().collect::<FxHashSet<_>>() {
            let Some(line) = book.lines.get_mut(name) else { continue };
            let holders = line.nodes().range(..line.granted()).filter_map(|node| node.own.as_ref());
            let untold = holders.filter(|own| own.accepted && own.granted.is_none());
            untold.for_each(|own| self.wakes.claim(own.id));

            let Some(waiter) = line.first_waiter() else { continue };
            let blockers = line.blockers(waiter);
            if let Some(own) = line.nodes().get(waiter).and_then(|node| node.own.as_ref())
                && blockers.is_empty()
            {
                self.wakes.claim(own.id);
            }
            for index in blockers {
                let Some(node) = line.node_mut(index) else { break };
                if node.own.is_none() && node.watch.is_none() {
                    let (cancel, cancelled) = oneshot::channel();
                    node.watch = Some(cancel);
                    let watch = Watch { name: name.clone(), child: node.child.clone(), cancelled };
                    let _ = self.watches.send(watch);
                }
            }
        }
    }
}

/// What to read about the claims of `ops`, and those of their names that this does not list.
fn questions(book: &mut Book, ops: &[&Op]) -> (Vec<Question>, Vec<Arc<str>>) {
    let mut questions = Vec::new();
    let mut must_list: FxHashMap<&Arc<str>, bool> = FxHashMap::default();
    for op in ops {
        let claim = op.claim();
        let Some((line, index)) = book.find(claim) else { continue };
        let Some(node) = line.nodes().get(index) else { continue };
        let Some(own) = &node.own else { continue };
        if !own.accepted && own.token.is_some() && node.listed {
            // It was made together with its parent just now.
            continue;
        }
        questions.push((claim.name.clone(), Subject::Node(node.child.clone())));
        let must_compare = matches!(claim.mode, Mode::Slots(_)) && !follows_own_kind(line, index);
        *must_list.entry(&claim.name).or_default() |=
            !own.accepted && (matches!(op, Op::Try(_)) || must_compare);
    }
    let mut unlisted = Vec::new();
    for (name, must_list) in must_list {
        let Some(line) = book.lines.get(name) else { continue };
        match line.look() {
            Look::Nodes(nodes) if !must_list => {
                let ask = |child: &str| (name.clone(), Subject::Node(child.into()));
                questions.extend(nodes.iter().map(|node| ask(&node.child)));
                unlisted.push(name.clone());
            }
            _ => questions.push((name.clone(), Subject::Listing { edition: line.edition })),
        }
    }
    (questions, unlisted)
}

/// Whether this client's previous node has the same mode, and so was compared with the queue.
fn follows_own_kind(line: &Line, index: usize) -> bool {
    let mut own = line.nodes().range(..=index).rev().filter(|node| node.own.is_some());
    own.next().map(|node| node.place.mode) == own.next().map(|node| node.place.mode)
}

/// Only the first claim with slots counts. One that contradicts it is about to be removed.
pub(crate) fn mismatch(mode: Mode, ahead: impl Iterator<Item = Mode>) -> Option<u32> {
    mode.mismatch(ahead.filter(|mode| matches!(mode, Mode::Slots(_))).take(1))
}
