//! Stamps: persistent nodes that say how long they are kept.
//!
//! Servers refuse nodes with a time to live unless they are set up for them, so clients sweep.

use std::iter::once;
use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use tokio::time::{sleep, timeout};
use zookeeper_client::{CreateMode, Error, Stat};

use crate::clock::between;
use crate::connection::{Connection, lock};
use crate::error::{Result, at, lost};
use crate::multi::{Found, Read, Write};

/// How many leases pass between the looks for stamps that other clients have left.
const IDLE: u32 = 30;

/// How many stamps a sweep takes at a time. Renewals wait behind it on the same connection.
const CHUNK: usize = 64;

/// How much longer a stamp is kept, if at all.
fn left(data: &[u8], stat: &Stat, now: i64) -> Option<Duration> {
    let keep = Duration::from_millis(str::from_utf8(data).ok()?.parse().ok()?);
    keep.checked_sub(between(stat.mtime, now)).filter(|left| !left.is_zero())
}

impl Connection {
    pub(crate) async fn stamp(&self, name: &str, keep: Duration) -> Result<()> {
        let layout = &self.settings.layout;
        let path = layout.stamp(name);
        let data = u64::try_from(keep.as_millis()).unwrap_or(u64::MAX).to_string().into_bytes();
        let mut exists = true;
        for _ in 0..8 {
            let write = if exists {
                Write::Set(path.clone(), data.clone(), None)
            } else {
                Write::Create(path.clone(), data.clone(), CreateMode::Persistent)
            };
            match self.commit_one(vec![write]).await? {
                Ok(_) => {
                    self.sweep_within(keep);
                    // A program that only runs one job and exits would never get to sweep.
                    if lock(&self.sweep_at).is_none()
                        && timeout(Duration::from_secs(1), self.sweep()).await.is_err()
                    {
                        self.sweep_within(Duration::ZERO);
                    }
                    return Ok(());
                }
                Err(Error::NoNode) if !exists => {
                    self.ensure_as_locks(&layout.clock).await?;
                    self.ensure_as_locks(&layout.stamps).await?;
                }
                Err(Error::NoNode | Error::NodeExists) => exists = !exists,
                Err(error) => return Err(at(&path, error)),
            }
        }
        Err(lost())
    }

    pub(crate) async fn stamped(&self, name: &str) -> Result<Option<Duration>> {
        let path = self.settings.layout.stamp(name);
        let found = self.read_latest(vec![Read::Data(path)]).await?.pop().transpose()?;
        let Some(Found::Data(data, stat)) = found else { return Ok(None) };
        let now = self.now().await?;
        let left = left(&data, &stat, now);
        self.sweep_within(left.unwrap_or_default());
        Ok(left.map(|_| between(stat.mtime, now)))
    }

    /// The first sweep is due in any case.
    fn sweep_within(&self, span: Duration) {
        if let Some(at) = &mut *lock(&self.sweep_at) {
            *at = (Moment::now() + span).min(*at);
        }
    }

    pub(crate) async fn sweep_when_due(&self) -> Result<()> {
        loop {
            // A sweep reads every stamp, so there is a rest before each.
            sleep(self.lease() / 2).await;
            if *lock(&self.sweep_at) <= Some(Moment::now()) {
                match self.sweep().await {
                    Ok(()) | Err(StoreError::Denied(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }

    async fn sweep(&self) -> Result<()> {
        *lock(&self.sweep_at) = Some(Moment::now() + self.lease() * IDLE);
        let parent = &self.settings.layout.stamps;
        let children = match self.client.list_children(parent).await {
            Ok(children) if !children.is_empty() => children,
            Ok(_) | Err(Error::NoNode) => return Ok(()),
            Err(error) => return Err(at(parent, error)),
        };
        let now = self.now().await?;
        for chunk in children.chunks(CHUNK) {
            self.sweep_chunk(chunk, now).await?;
        }
        Ok(())
    }

    async fn sweep_chunk(&self, children: &[String], now: i64) -> Result<()> {
        let parent = &self.settings.layout.stamps;
        let paths: Vec<String> = children.iter().map(|child| format!("{parent}/{child}")).collect();
        let reads: Vec<Read> = once(parent).chain(&paths).cloned().map(Read::Data).collect();
        let mut found = self.read(reads).await?.into_iter();
        let Some(Ok(Found::Data(_, stat))) = found.next() else { return Ok(()) };
        // A stamp that is swept and made anew can have its old version again. So each sweep
        // raises the parent's version, which fails any other that had read before it.
        let mut step = vec![Write::Set(parent.clone(), Vec::new(), Some(stat.version))];
        for (path, found) in paths.into_iter().zip(found) {
            let Ok(Found::Data(data, stat)) = found else { continue };
            match left(&data, &stat, now) {
                Some(left) => self.sweep_within(left),
                None => step.push(Write::Delete(path, Some(stat.version))),
            }
        }
        if step.len() > 1 && self.commit_one(step).await? == Err(Error::BadVersion) {
            self.sweep_within(Duration::ZERO);
        }
        Ok(())
    }
}
