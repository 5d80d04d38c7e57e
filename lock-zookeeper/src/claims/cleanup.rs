//! Deletes the session's nodes that nobody will withdraw.

use foldhash::HashSet;
use lock_core::store::{Moment, State};
use tokio::time::sleep;
use zookeeper_client::Error;

use super::connection::Connection;
use super::watch::update_watches;
use super::writer::Writer;
use crate::error::{Result, node_error, request_error};
use crate::queue::{OwnClaim, Reported};

/// Deletes the claims that pass `test`, which gets the lock's name and the node's.
pub(crate) async fn delete_claims(
    connection: &Connection,
    test: impl FnMut(&str, &str, &OwnClaim) -> bool,
) -> Result<()> {
    let mut writer = Writer::new(connection);
    let claims = connection.owned()?.select(test);
    for claim in &claims {
        writer.delete(&mut *connection.owned()?, claim, Ok(State::Gone), false);
    }
    writer.finish().await?;
    update_watches(connection, &mut *connection.owned()?, claims.iter());
    Ok(())
}

/// Runs until it fails. The server keeps all nodes of a live session, so the client itself must
/// delete those whose claims are no longer renewed.
pub(crate) async fn delete_expired_claims(connection: &Connection) -> Result<()> {
    loop {
        sleep(connection.nodes.session_timeout() / 8).await;
        let now = Moment::now();
        delete_claims(connection, |_, _, own| own.expires <= now).await?;
    }
}

/// Makes the client and the server agree on the nodes of a resumed session, whatever became of
/// the writes that were in flight when its last connection broke. The session must have been
/// confirmed on this connection.
pub(crate) async fn reconcile(connection: &Connection) -> Result<()> {
    let (nodes, layout) = (&connection.nodes, &connection.nodes.settings.layout);
    let on_server = nodes.driver.list_ephemerals("/").await.map_err(request_error)?;
    let mut orphans: HashSet<String> = on_server.into_iter().collect();
    let now = Moment::now();
    let is_stale = |name: &str, child: &str, own: &OwnClaim| {
        let exists = orphans.remove(&layout.node(name, child));
        !exists || own.reported == Reported::Nothing || own.expires <= now
    };
    delete_claims(connection, is_stale).await?;
    for (path, outcome) in orphans.iter().zip(nodes.delete(orphans.iter().cloned()).await?) {
        match outcome {
            Ok(_) | Err(Error::NoNode) => {}
            Err(error) => return Err(node_error(path, error)),
        }
    }
    let parents = orphans.iter().filter_map(|path| Some(path.rsplit_once('/')?.0));
    let parents: HashSet<&str> = parents.collect();
    nodes.delete(parents.into_iter().map(String::from)).await.map(drop)
}
