//! The number that all clients add to their tokens, which is the data of one persistent node.
//!
//! A connection reads the node once, and watches it. The server sends a watch's event before any
//! reply that comes from a later state of the tree. So if no event has arrived by the time a reply
//! gives a token, the offset that was read is still the right one for that token.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_core::store::{StoreError, restart_time_limit};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error, Permission, WatchedEvent};

use super::connection::Connection;
use crate::error::{Result, node_error};
use crate::nodes::{Found, NodeClient, Read, create_with_claim_acl};

/// The offset as a connection last read it, or 0 if there was no node.
pub(super) struct WatchedOffset {
    offset: u64,
    changed: BoxFuture<'static, WatchedEvent>,
}

/// The store's offset, or 0. If the store has none and `proposed` is not 0, it records that first.
pub(crate) async fn token_offset(connection: &Connection, proposed: u64) -> Result<u64> {
    let mut cached = connection.token_offset.lock().await;
    {
        // The driver's watchers panic if they are polled after their connection has ended.
        let _keeps_it_open = connection.owned()?;
        cached.take_if(|watched| (&mut watched.changed).now_or_never().is_some());
    }
    let mut watched = match cached.take() {
        Some(watched) => watched,
        None => read_and_watch(&connection.nodes).await?,
    };
    if watched.offset == 0 && proposed != 0 {
        create_unless_present(&connection.nodes, proposed).await?;
        watched = read_and_watch(&connection.nodes).await?;
    }
    Ok(cached.insert(watched).offset)
}

/// It takes one round trip. The watch is sent first, so that it misses no change after the read.
async fn read_and_watch(nodes: &NodeClient) -> Result<WatchedOffset> {
    let path = &nodes.settings.layout.token_offset;
    let watch = nodes.driver.check_and_watch_stat(path);
    let found = nodes.read(vec![Read::Data(path.clone())]).await?.pop().transpose()?;
    let (_, watcher) = watch.await.map_err(|error| node_error(path, error))?;
    let offset = match found {
        Some(Found::Data(data, _)) => parse(&data).ok_or_else(|| {
            StoreError::Unfit(format!(
                "{path:?} does not hold a whole number above 0; set it to the clients' token_offset"
            ))
        })?,
        _ => 0,
    };
    Ok(WatchedOffset { offset, changed: watcher.changed().boxed() })
}

fn parse(data: &[u8]) -> Option<u64> {
    str::from_utf8(data).ok()?.trim().parse().ok().filter(|&offset| offset != 0)
}

/// Everyone may read the node, because a server sends its events only to those who may. That also
/// spares a user who is added to `/locks` later from needing another right.
async fn create_unless_present(nodes: &NodeClient, offset: u64) -> Result<()> {
    let layout = &nodes.settings.layout;
    create_with_claim_acl(nodes, &layout.clock).await?;
    let acl = [&nodes.acl()[..], &[Acl::new(Permission::READ, AuthId::anyone())]].concat();
    let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
    restart_time_limit();
    match nodes.driver.create(&layout.token_offset, offset.to_string().as_bytes(), &options).await {
        Ok(_) | Err(Error::NodeExists) => Ok(()),
        Err(error) => Err(node_error(&layout.clock, error)),
    }
}
