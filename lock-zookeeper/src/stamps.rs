//! Cooldown stamps: persistent nodes whose data says how long they are kept.
//!
//! Servers refuse nodes with a time to live unless they are set up for them, so clients sweep.

use std::iter::once;
use std::time::Duration;

use lock_core::store::{Stamp, StampPage};
use zookeeper_client::{CreateMode, Error, Stat};

use crate::error::{Result, connection_lost, node_error};
use crate::inspect::names_on_page;
use crate::nodes::{Found, NodeClient, Read, Write};
use crate::nodes::{create_with_claim_acl, server_time, time_between};

/// How many stamps a sweep reads at a time. Renewals wait behind them on the same connection.
const SWEEP_STEP: usize = 128;

pub(crate) async fn stamp(nodes: &NodeClient, name: &str, keep: Duration) -> Result<()> {
    let layout = &nodes.settings.layout;
    let path = layout.stamp(name);
    let data = u64::try_from(keep.as_millis()).unwrap_or(u64::MAX).to_string().into_bytes();
    // ZooKeeper has no "create or update", and other clients may create or sweep the stamp.
    let mut exists = true;
    for _ in 0..8 {
        let write = if exists {
            Write::Set(path.clone(), data.clone(), None)
        } else {
            Write::Create(path.clone(), data.clone(), CreateMode::Persistent)
        };
        match nodes.commit_one(vec![write]).await? {
            Ok(_) => return Ok(()),
            Err(Error::NoNode) if !exists => {
                create_with_claim_acl(nodes, &layout.clock).await?;
                create_with_claim_acl(nodes, &layout.stamps).await?;
            }
            Err(Error::NoNode | Error::NodeExists) => exists = !exists,
            Err(error) => return Err(node_error(&path, error)),
        }
    }
    Err(connection_lost())
}

/// The stamps of `names` that are still kept.
pub(crate) async fn read(nodes: &NodeClient, names: Vec<String>) -> Result<Vec<Stamp>> {
    let reads = names.iter().map(|name| Read::Data(nodes.settings.layout.stamp(name))).collect();
    let mut stored = Vec::new();
    for (name, found) in names.into_iter().zip(nodes.read_latest(reads).await?) {
        if let Found::Data(data, stat) = found? {
            stored.push((name, data, stat));
        }
    }
    if stored.is_empty() {
        return Ok(Vec::new());
    }
    let now = server_time(nodes).await?;
    let stamps = stored.into_iter().filter_map(|(name, data, stat)| {
        Some(Stamp {
            name,
            age: time_between(stat.mtime, now),
            left: time_left(&data, &stat, now)?,
        })
    });
    Ok(stamps.collect())
}

pub(crate) async fn list(
    nodes: &NodeClient,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<StampPage> {
    let (names, next) = names_on_page(nodes, &nodes.settings.layout.stamps, prefix, cursor).await?;
    Ok(StampPage { stamps: read(nodes, names).await?, next })
}

/// Deletes expired stamps. It reads the stamps in random order and stops at the first step that
/// finds none expired, so that a sweep stays short however many live stamps there are.
pub(crate) async fn sweep(nodes: &NodeClient) -> Result<()> {
    let parent = &nodes.settings.layout.stamps;
    let mut children = match nodes.driver.list_children(parent).await {
        Ok(children) if !children.is_empty() => children,
        Ok(_) | Err(Error::NoNode) => return Ok(()),
        Err(error) => return Err(node_error(parent, error)),
    };
    fastrand::shuffle(&mut children);
    let now = server_time(nodes).await?;
    for children in children.chunks(SWEEP_STEP) {
        let paths: Vec<String> = children.iter().map(|child| format!("{parent}/{child}")).collect();
        let reads: Vec<Read> = once(parent).chain(&paths).cloned().map(Read::Data).collect();
        let mut found = nodes.read(reads).await?.into_iter();
        let Some(Ok(Found::Data(_, stat))) = found.next() else { break };
        // A stamp that is swept and created anew can have its old version again. So each deletion
        // also raises the parent's version, which fails any other sweep that read before it.
        let mut step = vec![Write::Set(parent.clone(), Vec::new(), Some(stat.version))];
        step.extend(paths.into_iter().zip(found).filter_map(|(path, found)| match found {
            Ok(Found::Data(data, stat)) if time_left(&data, &stat, now).is_none() => {
                Some(Write::Delete(path, Some(stat.version)))
            }
            _ => None,
        }));
        if step.len() == 1 {
            break;
        }
        // If another client got in the way, a later sweep finds these stamps again.
        let _ = nodes.commit_one(step).await?;
    }
    Ok(())
}

/// How much longer the stamp is kept, unless it has expired.
fn time_left(data: &[u8], stat: &Stat, now: i64) -> Option<Duration> {
    let keep = Duration::from_millis(str::from_utf8(data).ok()?.parse().ok()?);
    keep.checked_sub(time_between(stat.mtime, now)).filter(|left| !left.is_zero())
}
