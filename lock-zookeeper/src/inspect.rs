//! Shows queues, and revokes their holders.

use std::time::Duration;

use lock_core::store::{Page, StoreError, Target};
use lock_core::{Entry, Mode, Queue, Token};
use zookeeper_client::{Error, Stat};

use crate::clock::between;
use crate::connection::Connection;
use crate::error::{Result, at, lost};
use crate::layout::{Mark, Place, in_order, name_of};
use crate::multi::{Found, Read, Write};

/// Each page lists all names again, since ZooKeeper has no cursor. So pages are large.
const PAGE: usize = 4096;

/// Another library's data may be of any length.
const MAX_LABEL: usize = 255;

/// A claim's node, as it was read.
struct Seen {
    path: String,
    place: Place,
    data: Vec<u8>,
    /// `None` if it may not be read.
    stat: Option<Stat>,
}

impl Seen {
    fn ours(&self) -> Option<(Token, Mark, &str, &Stat)> {
        let stat = self.stat.as_ref().filter(|_| !self.place.foreign)?;
        let (mark, label) = Mark::read(&self.data, stat);
        Some((Token::try_from(stat.czxid).ok()?, mark, label, stat))
    }

    /// `now` is the server's time, if the claim is granted and that is known.
    fn entry(&self, now: Option<i64>) -> Entry {
        let ours = self.ours();
        let held_for = ours.zip(now).map(|((_, mark, _, stat), now)| match mark {
            Mark::Queued => Duration::ZERO,
            Mark::Held => between(stat.mtime, now),
            Mark::Revoked(granted) => between(granted, now),
        });
        let foreign = || String::from_utf8_lossy(&self.data).chars().take(MAX_LABEL).collect();
        Entry {
            label: ours.map_or_else(foreign, |(_, _, label, _)| label.into()),
            mode: self.place.mode,
            token: ours.map(|(token, ..)| token),
            held_for,
            lease_left: None,
            revoked: matches!(ours, Some((_, Mark::Revoked(_), ..))),
        }
    }
}

fn granted(nodes: &[Seen]) -> usize {
    Mode::granted(nodes.iter().map(|node| node.place.mode))
}

impl Connection {
    pub(crate) async fn inspect(&self, name: &str) -> Result<Queue> {
        self.queues(vec![name.into()]).await?.pop().ok_or_else(lost)
    }

    pub(crate) async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let locks = vec![self.settings.layout.locks.clone()];
        let segments = self.children(locks).await?.pop().ok_or_else(lost)??;
        let names = segments.iter().filter_map(|segment| name_of(segment));
        let mut names: Vec<String> =
            names.filter(|name| name.starts_with(prefix) && Some(&**name) > cursor).collect();
        names.sort_unstable();
        let next = names.get(PAGE).and(names.get(PAGE - 1)).cloned();
        names.truncate(PAGE);
        let mut queues = self.queues(names).await?;
        queues.retain(|queue| !queue.holders.is_empty());
        Ok(Page { queues, next })
    }

    pub(crate) async fn revoke(&self, name: &str, target: Target) -> Result<bool> {
        // A node changes at most twice, when it is granted and when it is revoked.
        for _ in 0..3 {
            let nodes = self.nodes(&[name.into()]).await?.pop().unwrap_or_default();
            let holder = nodes.iter().take(granted(&nodes)).find(|node| match target {
                Target::Token(token) => node.ours().is_some_and(|(theirs, ..)| theirs == token),
                Target::Foreign => node.place.foreign,
            });
            let Some(holder) = holder else { return Ok(false) };
            let step = match holder.ours() {
                None => vec![Write::Delete(holder.path.clone(), None)],
                Some((_, Mark::Revoked(_), ..)) => return Ok(true),
                Some((_, mark, label, stat)) => {
                    let data = Mark::Revoked(stat.mtime).write(label);
                    let set = |version| Write::Set(holder.path.clone(), data.clone(), version);
                    // A waiter takes version 1 for the record of its grant, so this goes past it.
                    let again = matches!(mark, Mark::Queued).then(|| set(None));
                    [set(Some(stat.version))].into_iter().chain(again).collect()
                }
            };
            match self.commit_one(step).await? {
                Ok(_) if holder.place.foreign => {
                    return self.vacate(vec![name.into()]).await.map(|()| true);
                }
                Ok(_) => return Ok(true),
                Err(Error::NoNode) => return Ok(false),
                Err(Error::BadVersion) => {}
                Err(error) => return Err(at(&holder.path, error)),
            }
        }
        Err(StoreError::Unavailable(format!(
            "another program keeps writing to the holder of {name:?}"
        )))
    }

    async fn queues(&self, names: Vec<String>) -> Result<Vec<Queue>> {
        let nodes = self.nodes(&names).await?;
        let now = if nodes.iter().all(Vec::is_empty) {
            None
        } else {
            match self.now().await {
                Err(StoreError::Denied(_)) => None,
                now => Some(now?),
            }
        };
        let queues = names.into_iter().zip(nodes).map(|(name, mut holders)| {
            let waiters = holders.split_off(granted(&holders));
            let holders = holders.iter().map(|node| node.entry(now)).collect();
            Queue { name, holders, waiters: waiters.iter().map(|node| node.entry(None)).collect() }
        });
        Ok(queues.collect())
    }

    /// Each name's nodes, in order.
    async fn nodes(&self, names: &[String]) -> Result<Vec<Vec<Seen>>> {
        let layout = &self.settings.layout;
        let listed = self.children(names.iter().map(|name| layout.queue(name)).collect()).await?;
        let mut queues = Vec::with_capacity(names.len());
        for (name, children) in names.iter().zip(listed) {
            let seen = |(place, child): (Place, String)| Seen {
                path: layout.node(name, &child),
                place,
                data: Vec::new(),
                stat: None,
            };
            queues.push(in_order(children?).map(seen).collect::<Vec<_>>());
        }
        let reads = queues.iter().flatten().map(|node| Read::Data(node.path.clone())).collect();
        let mut found = self.read(reads).await?.into_iter();
        for nodes in &mut queues {
            nodes.retain_mut(|node| match found.next() {
                Some(Ok(Found::Data(data, stat))) => {
                    (node.data, node.stat) = (data, Some(stat));
                    true
                }
                other => matches!(other, Some(Err(_))),
            });
        }
        Ok(queues)
    }
}
