//! Creates the persistent nodes under which claims and stamps are kept.

use futures_util::future::join_all;
use zookeeper_client::{Acl, Acls, CreateMode, Error, Permission, Stat};

use super::acl::{inherit, is_world};
use super::client::NodeClient;
use super::request::Write;
use crate::error::{Result, node_error};

/// Creates `path` and its ancestors where they are missing, and returns its ACL.
///
/// They are not containers: one that the server removed could be created again by another user.
pub(crate) async fn create_path(nodes: &NodeClient, path: &str) -> Result<(Vec<Acl>, Stat)> {
    let mut found = nodes.read_acl(path).await;
    if found == Err(Error::NoNode) {
        // The requests are pipelined, so that a deep path takes no more round trips than a flat one.
        let ancestors: Vec<&str> =
            path.rmatch_indices('/').filter_map(|(end, _)| path.get(..end.max(1))).collect();
        let acls = join_all(ancestors.iter().map(|path| nodes.read_acl(path))).await;
        let (mut missing, mut acl) = (vec![path], Vec::new());
        for (ancestor, found) in ancestors.into_iter().zip(acls) {
            if found != Err(Error::NoNode) {
                acl = found.map_err(|error| node_error(ancestor, error))?.0;
                break;
            }
            missing.insert(0, ancestor);
        }
        let acl = inherit(acl, &nodes.settings.config);
        let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
        let created: Vec<_> =
            missing.iter().map(|path| nodes.driver.create(path, &[], &options)).collect();
        found = nodes.read_acl(path).await;
        for (path, created) in missing.iter().zip(created) {
            match created.await {
                Ok(_) | Err(Error::NodeExists) => {}
                Err(error) => return Err(node_error(path, error)),
            }
        }
    }
    found.map_err(|error| node_error(path, error))
}

/// Creates `path` if it is missing, with the ACL that claims get and not that of its parent.
pub(crate) async fn create_with_claim_acl(nodes: &NodeClient, path: &str) -> Result<()> {
    // The server checks the right to create a node before it looks whether the node exists.
    if nodes.driver.check_stat(path).await.map_err(|error| node_error(path, error))?.is_some() {
        return Ok(());
    }
    let create = Write::Create(path.into(), Vec::new(), CreateMode::Persistent);
    match nodes.commit_one(vec![create]).await? {
        Ok(_) | Err(Error::NodeExists) => Ok(()),
        Err(Error::NoNode) => create_path(nodes, path).await.map(drop),
        Err(error) => Err(node_error(path, error)),
    }
}

/// Checks that this client may create and delete queues. The server accepts any digest password,
/// so this is also how a wrong one shows.
pub(crate) async fn check_rights(nodes: &NodeClient) -> Result<()> {
    if nodes.acl().iter().any(|to| is_world(to) && to.permission() == Permission::ALL) {
        return Ok(());
    }
    let locks = &nodes.settings.layout.locks;
    // No name is encoded like this. Nobody sees the node, since the same transaction deletes it.
    let probe = format!("{locks}/%probe");
    let create = Write::Create(probe.clone(), Vec::new(), CreateMode::Container);
    match nodes.commit_one(vec![create, Write::Delete(probe, None)]).await? {
        Ok(_) | Err(Error::NoNode) => Ok(()),
        Err(error) => Err(node_error(locks, error)),
    }
}
