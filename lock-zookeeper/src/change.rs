//! Creates and deletes the nodes of claims, and their parents with them.

use lock_core::Token;
use lock_core::store::{Claim, Moment, State, StoreError};
use zookeeper_client::{CreateMode, Error, MultiWriteResult};

use crate::book::Book;
use crate::connection::Connection;
use crate::error::{Result, at, lost};
use crate::layout::{DIGITS, Mark, Place, stem};
use crate::multi::{Outcome, Packing, Step, Write};
use crate::room::Share;
use crate::view::{Node, Own};

/// Sequence numbers are 32-bit and then go wrong. Claims that are on their way need some room.
const LAST_SEQUENCE: u64 = i32::MAX as u64 - 1_000_000;

/// Each try follows a parent that another client has just made or removed.
const TRIES: usize = 8;

pub(crate) struct Change {
    pub claim: Claim,
    /// Which operation of the batch it answers.
    pub slot: usize,
    /// Whether the parent is made or removed in the same step. That works only for a claim that
    /// is alone, and so proves that it is.
    pub with_parent: bool,
    /// Its room in the session, unless the book has it.
    share: Option<Share>,
    path: String,
    kind: Kind,
}

enum Kind {
    Join { only_alone: bool },
    Leave { version: Option<i32>, answer: Result<State> },
}

/// What became of a [`Change`].
pub(crate) enum Done {
    /// The claim is in the book.
    Joined,
    /// A claim that may only be alone was not added, since the name has a queue.
    Occupied,
    /// The claim is not in the store.
    Out(Result<State>),
}

impl Connection {
    /// Takes room in the session for `claim`.
    pub(crate) fn join(
        &self,
        book: &Book,
        claim: &Claim,
        slot: usize,
        only_alone: bool,
    ) -> Result<Change> {
        self.check_pause()?;
        // Not the claim's id, since a claim that is made again must not be taken for the old node.
        let path = self.settings.layout.node(&claim.name, &stem(self.next_tag(), claim.mode));
        let (share, kind) = (Some(book.room.take(path.len() + DIGITS)?), Kind::Join { only_alone });
        Ok(Change { claim: claim.clone(), slot, with_parent: false, share, path, kind })
    }

    /// Takes `claim` out of the book. `answer` is for when the deletion finds its node unchanged.
    pub(crate) fn leave(
        &self,
        book: &mut Book,
        claim: &Claim,
        slot: usize,
        answer: Result<State>,
    ) -> Option<Change> {
        let node = book.take(claim)?;
        let (own, path) = (node.own?, self.settings.layout.node(&claim.name, &node.child));
        let kind = match answer {
            Ok(State::Withdrawn) if own.is_revoked => {
                Kind::Leave { version: None, answer: Ok(State::Revoked) }
            }
            Ok(State::Withdrawn) => Kind::Leave { version: own.version, answer },
            _ => Kind::Leave { version: None, answer },
        };
        let share = Some(own.share);
        Some(Change { claim: claim.clone(), slot, with_parent: false, share, path, kind })
    }

    /// A token is a transaction's id, so joins on one name must go [`Packing::Apart`].
    pub(crate) async fn carry_out(
        &self,
        mut changes: Vec<Change>,
        packing: Packing,
    ) -> Result<Vec<(Change, Done)>> {
        let mut finished = Vec::with_capacity(changes.len());
        for tries in 1.. {
            if changes.is_empty() {
                break;
            }
            let steps: Vec<Step> = changes.iter().map(|change| self.step(change)).collect();
            let outcomes = self.commit(&steps, packing).await?;
            let lacks_root = |(change, outcome): (&Change, &Outcome)| {
                change.with_parent && change.is_join() && *outcome == Err(Error::NoNode)
            };
            if changes.iter().zip(&outcomes).any(lacks_root) {
                self.ensure(&self.settings.layout.locks).await?;
            }
            let mut book = self.book()?;
            for (mut change, outcome) in std::mem::take(&mut changes).into_iter().zip(outcomes) {
                let mut done = self.conclude(&mut book, &mut change, outcome)?;
                if done.is_none() && change.is_join() && tries >= TRIES {
                    let cause = format!("the parent of {:?} keeps coming and going", change.path);
                    done = Some(Done::Out(Err(StoreError::Unavailable(cause))));
                }
                match done {
                    Some(done) => finished.push((change, done)),
                    None => changes.push(change),
                }
            }
        }
        Ok(finished)
    }

    fn step(&self, change: &Change) -> Step {
        let path = change.path.clone();
        let parent = change.with_parent.then(|| self.settings.layout.queue(&change.claim.name));
        if let Kind::Leave { version, .. } = change.kind {
            let parent = parent.map(|parent| Write::Delete(parent, None));
            return [Write::Delete(path, version)].into_iter().chain(parent).collect();
        }
        let mark = if change.with_parent { Mark::Held } else { Mark::Queued };
        let data = mark.write(self.settings.config.label());
        // The server sweeps an empty container, which a client that crashes leaves.
        let parent = parent.map(|parent| Write::Create(parent, Vec::new(), CreateMode::Container));
        parent
            .into_iter()
            .chain([Write::Create(path, data, CreateMode::EphemeralSequential)])
            .collect()
    }

    /// `None` if `change` has been amended for another try.
    fn conclude(
        &self,
        book: &mut Book,
        change: &mut Change,
        outcome: Outcome,
    ) -> Result<Option<Done>> {
        match (&mut change.kind, outcome) {
            (Kind::Join { .. }, Ok(results)) => return self.enter(book, change, &results),
            (Kind::Join { only_alone: true }, Err(Error::NodeExists)) => {
                return Ok(Some(Done::Occupied));
            }
            (Kind::Join { .. }, Err(Error::NodeExists)) => change.with_parent = false,
            (Kind::Join { .. }, Err(Error::NoNode)) => change.with_parent = true,
            (Kind::Join { .. }, Err(error)) => {
                let queue = self.settings.layout.queue(&change.claim.name);
                return Ok(Some(Done::Out(Err(at(&queue, error)))));
            }
            (Kind::Leave { answer, .. }, Ok(_)) => return Ok(Some(Done::Out(answer.clone()))),
            (Kind::Leave { version: version @ Some(_), answer }, Err(Error::BadVersion)) => {
                (*version, *answer) = (None, Ok(State::Revoked));
            }
            (Kind::Leave { .. }, Err(_)) if change.with_parent => change.with_parent = false,
            (Kind::Leave { .. }, Err(Error::NoNode)) => {
                return Ok(Some(Done::Out(Ok(State::Gone))));
            }
            // The node would stay for as long as the session, so this ends the connection.
            (Kind::Leave { .. }, Err(error)) => return Err(at(&change.path, error)),
        }
        Ok(None)
    }

    fn enter(
        &self,
        book: &mut Book,
        change: &mut Change,
        results: &[MultiWriteResult],
    ) -> Result<Option<Done>> {
        let (
            Some(MultiWriteResult::Create { stat, .. }),
            Some(MultiWriteResult::Create { path, .. }),
        ) = (results.first(), results.last())
        else {
            return Err(lost());
        };
        let child = path.rsplit('/').next().unwrap_or_default();
        let place =
            Place::of(child).filter(|place| !place.foreign && place.sequence <= LAST_SEQUENCE);
        let Some(place) = place else {
            let answer = Err(StoreError::Full(format!(
                "the sequence numbers of {:?} are used up; they start again once its queue is empty",
                self.settings.layout.queue(&change.claim.name)
            )));
            (change.path, change.kind) = (path.clone(), Kind::Leave { version: None, answer });
            return Ok(None);
        };
        let own = Own {
            id: change.claim.id,
            // Before 3.8.2 only a container's result has a true `Stat`. The parent has the same
            // transaction as the node; any other token is read from the node.
            token: Token::try_from(stat.czxid).ok().filter(|_| change.with_parent),
            expires: Moment::now() + self.lease(),
            is_told: false,
            version: Some(0),
            is_accepted: false,
            is_marked: change.with_parent,
            is_revoked: false,
            share: change.share.take().ok_or_else(lost)?,
        };
        let (listed, own) = (change.with_parent, Some(Box::new(own)));
        book.insert(&change.claim, Node { child: child.into(), place, listed, own, watch: None });
        Ok(Some(Done::Joined))
    }
}

impl Change {
    fn is_join(&self) -> bool {
        matches!(self.kind, Kind::Join { .. })
    }
}
