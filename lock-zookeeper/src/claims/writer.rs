//! Creates and deletes the nodes of claims, and their parents with them.

use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use lock_core::Token;
use lock_core::store::{Claim, ClaimId, Moment, Op, State, StoreError};
use zookeeper_client::{CreateMode, Error, MultiWriteResult};

use super::connection::Connection;
use crate::error::{Result, connection_lost, node_error};
use crate::layout::{Mark, NodeInfo, SEQUENCE_DIGITS, child_prefix};
use crate::nodes::{Outcome, Packing, Step, Write, create_path};
use crate::queue::{Node, OwnClaim, OwnedNodes, QuotaPermit, Reported};

/// Sequence numbers overflow at `i32::MAX`. The margin is for claims that are in flight.
const LAST_SEQUENCE: u64 = i32::MAX as u64 - 1_000_000;

/// How often a claim is sent while other clients keep creating and deleting its parent.
const MAX_ATTEMPTS: usize = 8;

/// Collects changes to nodes, and commits them in as few transactions as it can.
pub(super) struct Writer<'a> {
    connection: &'a Connection,
    /// The answers for the claims that have no node: withdrawn, refused or failed.
    pub answers: HashMap<ClaimId, Result<State>>,
    changes: Vec<Change>,
    /// The names whose parent may have become empty.
    maybe_empty: Vec<Arc<str>>,
}

struct Change {
    claim: Claim,
    path: String,
    kind: Kind,
    /// Whether the same step creates or deletes the parent. That succeeds only if the claim is
    /// alone in its queue, so it saves the read that would show this.
    with_parent: bool,
    permit: QuotaPermit,
}

enum Kind {
    Create { is_try: bool },
    Delete { version: Option<i32>, answer: Result<State> },
}

impl<'a> Writer<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        let (answers, changes, maybe_empty) = Default::default();
        Self { connection, answers, changes, maybe_empty }
    }

    /// Adds the creation of a node. A try whose parent turns out to exist gets no node.
    pub(super) fn create(&mut self, owned: &OwnedNodes, op: &Op, with_parent: bool) {
        let (connection, claim) = (self.connection, op.claim().clone());
        let prefix = child_prefix(connection.next_tag(), claim.mode);
        let path = connection.nodes.settings.layout.node(&claim.name, &prefix);
        let kind = Kind::Create { is_try: with_parent && matches!(op, Op::Try(_)) };
        let bytes = path.len() + SEQUENCE_DIGITS;
        match connection.check_pause().and_then(|()| owned.quota.reserve(bytes)) {
            Ok(permit) => self.changes.push(Change { claim, path, kind, with_parent, permit }),
            Err(error) => _ = self.answers.insert(claim.id, Err(error)),
        }
    }

    /// Removes `claim` from `owned`, and adds the deletion of its node.
    ///
    /// The claim gets `answer`, unless the node is missing or a withdrawal finds it revoked.
    pub(super) fn delete(
        &mut self,
        owned: &mut OwnedNodes,
        claim: &Claim,
        answer: Result<State>,
        with_parent: bool,
    ) {
        let Some(Node { child, own: Some(own), .. }) = owned.remove_claim(claim) else {
            self.answers.insert(claim.id, Ok(State::Gone));
            return;
        };
        let (version, answer) = match answer {
            Ok(State::Withdrawn) if own.is_revoked => (None, Ok(State::Revoked)),
            Ok(State::Withdrawn) => (own.version, answer),
            _ => (None, answer),
        };
        let path = self.connection.nodes.settings.layout.node(&claim.name, &child);
        let (claim, kind) = (claim.clone(), Kind::Delete { version, answer });
        self.changes.push(Change { claim, path, kind, with_parent, permit: own.permit });
    }

    /// Commits the changes. One that was wrong about its parent is corrected and sent again.
    pub(super) async fn commit(&mut self, packing: Packing) -> Result<()> {
        let (connection, nodes) = (self.connection, &self.connection.nodes);
        let mut attempts = 0;
        while !self.changes.is_empty() {
            attempts += 1;
            let steps: Vec<Step> = self.changes.iter().map(|change| self.step(change)).collect();
            let outcomes = nodes.commit(&steps, packing).await?;
            let lacks_root = self.changes.iter().zip(&outcomes).any(|(change, outcome)| {
                matches!(change, Change { kind: Kind::Create { .. }, with_parent: true, .. })
                    && *outcome == Err(Error::NoNode)
            });
            if lacks_root {
                create_path(nodes, &nodes.settings.layout.locks).await?;
            }
            let mut owned = connection.owned()?;
            for (change, outcome) in mem::take(&mut self.changes).into_iter().zip(outcomes) {
                self.handle_outcome(&mut owned, change, outcome, attempts)?;
            }
        }
        Ok(())
    }

    /// Commits the last changes, and deletes the parents that are empty. Only the server knows
    /// which those are, and it refuses to delete the others.
    pub(super) async fn finish(&mut self) -> Result<()> {
        self.commit(Packing::Together).await?;
        let (nodes, mut names) = (&self.connection.nodes, mem::take(&mut self.maybe_empty));
        {
            let owned = self.connection.owned()?;
            names.retain(|name| !owned.views.contains_key(name));
        }
        names.sort_unstable();
        names.dedup();
        nodes.delete(names.iter().map(|name| nodes.settings.layout.queue(name))).await.map(drop)
    }

    fn step(&self, change: &Change) -> Step {
        let (settings, path) = (&self.connection.nodes.settings, change.path.clone());
        let parent = change.with_parent.then(|| settings.layout.queue(&change.claim.name));
        if let Kind::Delete { version, .. } = change.kind {
            let parent = parent.map(|parent| Write::Delete(parent, None));
            return [Write::Delete(path, version)].into_iter().chain(parent).collect();
        }
        let mark = if change.with_parent { Mark::Held } else { Mark::Queued };
        let data = mark.encode(settings.config.label());
        let node = Write::Create(path, data, CreateMode::EphemeralSequential);
        // The parent is a container, so the server deletes it if its last client crashes.
        let parent = parent.map(|parent| Write::Create(parent, Vec::new(), CreateMode::Container));
        parent.into_iter().chain([node]).collect()
    }

    fn handle_outcome(
        &mut self,
        owned: &mut OwnedNodes,
        mut change: Change,
        outcome: Outcome,
        attempts: usize,
    ) -> Result<()> {
        let parent = || self.connection.nodes.settings.layout.queue(&change.claim.name);
        let mut result = None;
        match (&mut change.kind, outcome) {
            (Kind::Create { .. }, Ok(results)) => return self.add_node(owned, change, &results),
            (Kind::Create { is_try: true }, Err(Error::NodeExists)) => return Ok(()),
            (Kind::Create { .. }, Err(error @ (Error::NodeExists | Error::NoNode))) => {
                change.with_parent = error == Error::NoNode;
                if attempts >= MAX_ATTEMPTS {
                    let cause = format!("other clients keep creating and deleting {:?}", parent());
                    result = Some(Err(StoreError::Unavailable(cause)));
                }
            }
            (Kind::Create { .. }, Err(error)) => result = Some(Err(node_error(&parent(), error))),
            (Kind::Delete { answer, .. }, Ok(_)) => result = Some(answer.clone()),
            (Kind::Delete { version: version @ Some(_), answer }, Err(Error::BadVersion)) => {
                (*version, *answer) = (None, Ok(State::Revoked));
            }
            (Kind::Delete { .. }, Err(_)) if change.with_parent => change.with_parent = false,
            (Kind::Delete { .. }, Err(Error::NoNode)) => result = Some(Ok(State::Gone)),
            // The node would stay for as long as the session, so this error ends the connection.
            (Kind::Delete { .. }, Err(error)) => return Err(node_error(&change.path, error)),
        }
        match result {
            Some(answer) => {
                self.answers.insert(change.claim.id, answer);
                self.maybe_empty.extend((!change.with_parent).then_some(change.claim.name));
            }
            None => self.changes.push(change),
        }
        Ok(())
    }

    /// Adds a node that has just been created to the view of its queue.
    fn add_node(
        &mut self,
        owned: &mut OwnedNodes,
        change: Change,
        results: &[MultiWriteResult],
    ) -> Result<()> {
        use MultiWriteResult::Create;
        let nodes = &self.connection.nodes;
        let (Some(Create { stat, .. }), Some(Create { path, .. })) =
            (results.first(), results.last())
        else {
            return Err(connection_lost());
        };
        let child = path.rsplit('/').next().unwrap_or_default();
        let is_valid = |info: &NodeInfo| !info.is_foreign && info.sequence <= LAST_SEQUENCE;
        let Some(info) = NodeInfo::parse(child).filter(is_valid) else {
            let answer = Err(StoreError::Full(format!(
                "the sequence numbers of {:?} are used up; they start again once its queue is empty",
                nodes.settings.layout.queue(&change.claim.name)
            )));
            let kind = Kind::Delete { version: None, answer };
            self.changes.push(Change { path: path.clone(), kind, ..change });
            return Ok(());
        };
        let is_alone = change.with_parent;
        let own = Some(Box::new(OwnClaim {
            id: change.claim.id,
            // Before 3.8.2 only a container's result has a correct `Stat`. A new parent has the
            // same transaction id as the node. Any other token is read from the node later.
            token: Token::try_from(stat.czxid).ok().filter(|_| is_alone),
            expires: Moment::now() + nodes.session_timeout(),
            reported: Reported::Nothing,
            is_marked_held: is_alone,
            version: Some(0),
            is_revoked: false,
            permit: change.permit,
        }));
        let node = Node { child: child.into(), info, is_listed: is_alone, own, watch: None };
        owned.insert(&change.claim, node);
        Ok(())
    }
}
