//! Shows queues, and revokes their holders.

use std::time::Duration;

use lock_core::store::{Page, StoreError, Target};
use lock_core::{Entry, Mode, Queue, Token};
use zookeeper_client::{Error, Stat};

use crate::error::{Result, connection_lost, node_error};
use crate::layout::{Mark, NodeInfo, in_queue_order, name_of};
use crate::nodes::{Found, NodeClient, Read, Write, server_time, time_between};

/// Each page lists all names again, since ZooKeeper has no cursor. So pages are large.
const PAGE_SIZE: usize = 4096;

/// Another library's data may be of any length.
const MAX_LABEL: usize = 255;

/// A claim's node, as it was read.
struct ReadNode {
    path: String,
    info: NodeInfo,
    data: Vec<u8>,
    /// `None` if it may not be read.
    stat: Option<Stat>,
}

impl ReadNode {
    /// The token, mark, label and `Stat`, if a fencelock client created the node.
    fn contents(&self) -> Option<(Token, Mark, &str, &Stat)> {
        let stat = self.stat.as_ref().filter(|_| !self.info.is_foreign)?;
        let (mark, label) = Mark::decode(&self.data, stat);
        Some((Token::try_from(stat.czxid).ok()?, mark, label, stat))
    }

    /// `now` is the server's time, if the claim is granted and that is known.
    fn entry(&self, now: Option<i64>) -> Entry {
        let contents = self.contents();
        let held_for = contents.zip(now).map(|((_, mark, _, stat), now)| match mark {
            Mark::Queued => Duration::ZERO,
            Mark::Held => time_between(stat.mtime, now),
            Mark::Revoked(granted) => time_between(granted, now),
        });
        let foreign = || String::from_utf8_lossy(&self.data).chars().take(MAX_LABEL).collect();
        Entry {
            label: contents.map_or_else(foreign, |(_, _, label, _)| label.into()),
            mode: self.info.mode,
            token: contents.map(|(token, ..)| token),
            held_for,
            lease_left: None,
            revoked: matches!(contents, Some((_, Mark::Revoked(_), ..))),
        }
    }
}

fn granted(queue: &[ReadNode]) -> usize {
    Mode::granted(queue.iter().map(|node| node.info.mode))
}

pub(crate) async fn inspect(nodes: &NodeClient, name: &str) -> Result<Queue> {
    read_queues(nodes, vec![name.into()]).await?.pop().ok_or_else(connection_lost)
}

/// One page of the names that have a node under `parent`, and the cursor for the next.
pub(crate) async fn names_on_page(
    nodes: &NodeClient,
    parent: &str,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<(Vec<String>, Option<String>)> {
    let segments =
        nodes.children(vec![parent.into()]).await?.pop().ok_or_else(connection_lost)??;
    let names = segments.iter().filter_map(|segment| name_of(segment));
    let mut names: Vec<String> =
        names.filter(|name| name.starts_with(prefix) && Some(&**name) > cursor).collect();
    names.sort_unstable();
    let next = names.get(PAGE_SIZE).and(names.get(PAGE_SIZE - 1)).cloned();
    names.truncate(PAGE_SIZE);
    Ok((names, next))
}

pub(crate) async fn list(nodes: &NodeClient, prefix: &str, cursor: Option<&str>) -> Result<Page> {
    let (names, next) = names_on_page(nodes, &nodes.settings.layout.locks, prefix, cursor).await?;
    let mut queues = read_queues(nodes, names).await?;
    queues.retain(|queue| !queue.holders.is_empty());
    Ok(Page { queues, next })
}

pub(crate) async fn revoke(nodes: &NodeClient, name: &str, target: Target) -> Result<bool> {
    // A node changes at most twice, when it is granted and when it is revoked.
    for _ in 0..3 {
        let queue = read_nodes(nodes, &[name.into()]).await?.pop().unwrap_or_default();
        let holder = queue.iter().take(granted(&queue)).find(|node| match target {
            Target::Token(token) => node.contents().is_some_and(|(theirs, ..)| theirs == token),
            Target::Foreign => node.info.is_foreign,
        });
        let Some(holder) = holder else { return Ok(false) };
        let step = match holder.contents() {
            None => vec![Write::Delete(holder.path.clone(), None)],
            Some((_, Mark::Revoked(_), ..)) => return Ok(true),
            Some((_, mark, label, stat)) => {
                let data = Mark::Revoked(stat.mtime).encode(label);
                let set = |version| Write::Set(holder.path.clone(), data.clone(), version);
                // A client that marks its node as held expects version 1 afterwards. A second
                // write takes the version past that, so that its withdrawal sees the revocation.
                let again = matches!(mark, Mark::Queued).then(|| set(None));
                [set(Some(stat.version))].into_iter().chain(again).collect()
            }
        };
        match nodes.commit_one(step).await? {
            Ok(_) if holder.info.is_foreign => {
                // The parent goes too if the queue is now empty.
                let parent = nodes.settings.layout.queue(name);
                return nodes.delete([parent].into_iter()).await.map(|_| true);
            }
            Ok(_) => return Ok(true),
            Err(Error::NoNode) => return Ok(false),
            Err(Error::BadVersion) => {}
            Err(error) => return Err(node_error(&holder.path, error)),
        }
    }
    Err(StoreError::Unavailable(format!("another program keeps writing to the holder of {name:?}")))
}

async fn read_queues(nodes: &NodeClient, names: Vec<String>) -> Result<Vec<Queue>> {
    let queues = read_nodes(nodes, &names).await?;
    let now = if queues.iter().all(Vec::is_empty) {
        None
    } else {
        match server_time(nodes).await {
            Err(StoreError::Denied(_)) => None,
            now => Some(now?),
        }
    };
    let queues = names.into_iter().zip(queues).map(|(name, mut holders)| {
        let waiters = holders.split_off(granted(&holders));
        let holders = holders.iter().map(|node| node.entry(now)).collect();
        Queue { name, holders, waiters: waiters.iter().map(|node| node.entry(None)).collect() }
    });
    Ok(queues.collect())
}

/// Each name's nodes, in order.
async fn read_nodes(nodes: &NodeClient, names: &[String]) -> Result<Vec<Vec<ReadNode>>> {
    let layout = &nodes.settings.layout;
    let listed = nodes.children(names.iter().map(|name| layout.queue(name)).collect()).await?;
    let mut queues = Vec::with_capacity(names.len());
    for (name, children) in names.iter().zip(listed) {
        let unread = |(info, child): (NodeInfo, String)| ReadNode {
            path: layout.node(name, &child),
            info,
            data: Vec::new(),
            stat: None,
        };
        queues.push(in_queue_order(children?).map(unread).collect::<Vec<_>>());
    }
    let reads = queues.iter().flatten().map(|node| Read::Data(node.path.clone())).collect();
    let mut found = nodes.read(reads).await?.into_iter();
    for queue in &mut queues {
        queue.retain_mut(|node| match found.next() {
            Some(Ok(Found::Data(data, stat))) => {
                (node.data, node.stat) = (data, Some(stat));
                true
            }
            other => matches!(other, Some(Err(_))),
        });
    }
    Ok(queues)
}
