//! Who may touch the nodes that a client makes.

use std::sync::Arc;

use lock_core::store::Moment;
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error, Permission, Stat};

use crate::connection::{Connection, lock};
use crate::error::{Result, at};
use crate::multi::Write;

impl Connection {
    /// The ACL for new nodes.
    pub(crate) fn acl(&self) -> Arc<[Acl]> {
        lock(&self.acl).clone()
    }

    /// New nodes inherit the ACL of `/locks`, so that one node says who shares the locks.
    pub(crate) fn follow(&self, acl_of_locks: Vec<Acl>) {
        *lock(&self.acl) = self.inherit(acl_of_locks);
    }

    /// A client with a login adds itself, and leaves the world no more than the right to read.
    fn inherit(&self, mut acl: Vec<Acl>) -> Arc<[Acl]> {
        if self.settings.config.user().is_some() {
            let may_read = |to: &Acl| is_world(to) && to.permission().has(Permission::READ);
            let world =
                acl.iter().any(may_read).then(|| Acl::new(Permission::READ, AuthId::anyone()));
            acl.retain(|to| !is_world(to));
            acl.extend(world.into_iter().chain([Acl::new(Permission::ALL, AuthId::authed())]));
        }
        acl.into()
    }

    /// Creates `path` and its ancestors where they are missing, and returns its ACL.
    ///
    /// They are persistent: one that the server swept could be made again by another user.
    pub(crate) async fn ensure(&self, path: &str) -> Result<(Vec<Acl>, Stat)> {
        let sent = Moment::now();
        let found = self.client.get_acl(path).await;
        if matches!(found, Ok(_) | Err(Error::NoNode)) {
            self.answered(sent);
        }
        match found {
            Err(Error::NoNode) if path != "/" => {}
            found => return found.map_err(|error| at(path, error)),
        }
        let parent = path.rsplit_once('/').map(|(parent, _)| parent).filter(|p| !p.is_empty());
        let acl = self.inherit(Box::pin(self.ensure(parent.unwrap_or("/"))).await?.0);
        let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
        match self.client.create(path, &[], &options).await {
            Ok(_) | Err(Error::NodeExists) => {}
            Err(error) => return Err(at(path, error)),
        }
        self.client.get_acl(path).await.map_err(|error| at(path, error))
    }

    /// Creates `path` if it is missing, with the same ACL as a claim.
    pub(crate) async fn ensure_as_locks(&self, path: &str) -> Result<()> {
        // The server checks the right to create before it looks whether the node is there.
        if self.client.check_stat(path).await.map_err(|error| at(path, error))?.is_some() {
            return Ok(());
        }
        let create = Write::Create(path.into(), Vec::new(), CreateMode::Persistent);
        match self.commit_one(vec![create]).await? {
            Ok(_) | Err(Error::NodeExists) => Ok(()),
            Err(Error::NoNode) => self.ensure(path).await.map(drop),
            Err(error) => Err(at(path, error)),
        }
    }

    /// Checks that this client may make and remove queues. The server takes any digest password,
    /// so this is also how a wrong one shows.
    pub(crate) async fn check_rights(&self) -> Result<()> {
        if self.acl().iter().any(|to| is_world(to) && to.permission() == Permission::ALL) {
            return Ok(());
        }
        let locks = &self.settings.layout.locks;
        // No name is encoded like this, and nobody sees it: it goes in the same transaction.
        let probe = format!("{locks}/%probe");
        let create = Write::Create(probe.clone(), Vec::new(), CreateMode::Container);
        match self.commit_one(vec![create, Write::Delete(probe, None)]).await? {
            Ok(_) | Err(Error::NoNode) => Ok(()),
            Err(error) => Err(at(locks, error)),
        }
    }
}

pub(crate) fn is_world(to: &Acl) -> bool {
    to.scheme() == "world"
}
