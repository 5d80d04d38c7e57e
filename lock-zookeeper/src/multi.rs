//! Packs many reads or writes into few requests.

use futures_util::future::try_join_all;
use lock_core::store::Moment;
use zookeeper_client::{
    Acls, CreateMode, Error, MultiReadResult, MultiWriteError, MultiWriteResult, Stat,
};

use crate::connection::{Connection, lock};
use crate::error::{Result, at, broken, lost};

/// A quarter of what a server takes in one packet, which leaves room for ACLs that it expands.
const MAX_BYTES: usize = 256 * 1024;

/// Bounds a reply, whose size is not known beforehand.
const MAX_READS: usize = 512;

pub(crate) enum Write {
    Create(String, Vec<u8>, CreateMode),
    Set(String, Vec<u8>, Option<i32>),
    Delete(String, Option<i32>),
    Check(String, i32),
}

/// Writes that take effect together or not at all.
pub(crate) type Step = Vec<Write>;

/// A result for each write of a step, or why it had no effect.
pub(crate) type Outcome = Result<Vec<MultiWriteResult>, Error>;

/// Which steps may share a transaction.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// Any. They may take effect in any order.
    Together,
    /// None. They take effect in order.
    Apart,
}

pub(crate) enum Read {
    Data(String),
    Children(String),
}

/// What a [`Read`] found.
pub(crate) enum Found {
    Data(Vec<u8>, Stat),
    Children(Vec<String>),
    Nothing,
}

impl Found {
    pub(crate) fn children(self) -> Vec<String> {
        if let Self::Children(children) = self { children } else { Vec::new() }
    }
}

impl Connection {
    /// Carries out `steps`, with an outcome each. An error leaves all outcomes unknown.
    pub(crate) async fn commit(&self, steps: &[Step], packing: Packing) -> Result<Vec<Outcome>> {
        let acl = self.acl();
        let acl_bytes: usize = acl.iter().map(|to| 12 + to.scheme().len() + to.id().len()).sum();
        let bytes = |write: &Write| match write {
            Write::Create(path, data, _) => 32 + path.len() + data.len() + acl_bytes,
            Write::Set(path, data, _) => 32 + path.len() + data.len(),
            Write::Delete(path, _) | Write::Check(path, _) => 32 + path.len(),
        };
        let mut outcomes: Vec<Outcome> = steps.iter().map(|_| Ok(Vec::new())).collect();
        let mut pending: Vec<(&Step, &mut Outcome)> = steps.iter().zip(&mut outcomes).collect();
        // One failing step fails its whole transaction. The others go again in smaller ones.
        let sizes: &[usize] = match packing {
            Packing::Together => &[usize::MAX, 32, 1],
            Packing::Apart => &[1],
        };
        for &size in sizes {
            let chunks = chunks(pending, size, |(step, _)| step.iter().map(bytes).sum());
            let sent: Vec<_> = chunks.into_iter().map(|c| self.send(c, Acls::new(&acl))).collect();
            pending = try_join_all(sent).await?.into_iter().flatten().collect();
        }
        Ok(outcomes)
    }

    /// Queues one transaction at once. The future gives the steps that another one has failed.
    fn send<'a, 's>(
        &'a self,
        mut steps: Vec<(&'s Step, &'s mut Outcome)>,
        acl: Acls<'_>,
    ) -> impl Future<Output = Result<Vec<(&'s Step, &'s mut Outcome)>>> + use<'a, 's> {
        let mut writer = self.client.new_multi_writer();
        let added = steps.iter().flat_map(|(step, _)| *step).try_for_each(|write| match write {
            Write::Create(path, data, mode) => writer.add_create(path, data, &mode.with_acls(acl)),
            Write::Set(path, data, version) => writer.add_set_data(path, data, *version),
            Write::Delete(path, version) => writer.add_delete(path, *version),
            Write::Check(path, version) => writer.add_check_version(path, *version),
        });
        let sent = Moment::now();
        let reply = added.map(|()| writer.commit());
        async move {
            match reply.map_err(broken)?.await {
                Ok(results) => {
                    let mut results = results.into_iter();
                    for (step, outcome) in steps.drain(..) {
                        *outcome = Ok(results.by_ref().take(step.len()).collect());
                    }
                }
                Err(MultiWriteError::OperationFailed { index, source })
                    if !matches!(source, Error::SessionExpired | Error::SessionMoved) =>
                {
                    let mut writes = 0;
                    let failed = steps.iter().position(|(step, _)| {
                        writes += step.len();
                        index < writes
                    });
                    *steps.remove(failed.unwrap_or(0)).1 = Err(source);
                }
                Err(error) => return Err(broken(error.into())),
            }
            // A transaction that failed has been through the leader and a quorum all the same.
            lock(&self.heartbeat).committed(sent);
            self.answered(sent);
            Ok(steps)
        }
    }

    pub(crate) async fn commit_one(&self, step: Step) -> Result<Outcome> {
        let mut outcomes = self.commit(&[step], Packing::Apart).await?;
        outcomes.pop().ok_or_else(lost)
    }

    /// What each read found, or why it was refused.
    pub(crate) async fn read(&self, reads: Vec<Read>) -> Result<Vec<Result<Found>>> {
        let bytes = |(Read::Data(path) | Read::Children(path)): &&Read| 16 + path.len();
        let (sent, mut replies) = (Moment::now(), Vec::new());
        for chunk in chunks(reads.iter().collect(), MAX_READS, bytes) {
            let mut reader = self.client.new_multi_reader();
            let added = chunk.into_iter().try_for_each(|read| match read {
                Read::Data(path) => reader.add_get_data(path),
                Read::Children(path) => reader.add_get_children(path),
            });
            added.map_err(broken)?;
            replies.push(reader.commit());
        }
        let results = try_join_all(replies).await.map_err(broken)?.into_iter().flatten();
        if !reads.is_empty() {
            self.answered(sent);
        }
        let found =
            results.zip(reads).map(
                |(result, Read::Data(path) | Read::Children(path))| match result {
                    MultiReadResult::Data { data, stat } => Ok(Found::Data(data, stat)),
                    MultiReadResult::Children { children } => Ok(Found::Children(children)),
                    MultiReadResult::Error { err: Error::NoNode } => Ok(Found::Nothing),
                    MultiReadResult::Error { err } => Err(at(&path, err)),
                    _ => Err(broken(Error::Unimplemented)),
                },
            );
        Ok(found.collect())
    }

    /// Like `read`, and shows all that any client was told before. A follower may lag behind that.
    pub(crate) async fn read_latest(&self, reads: Vec<Read>) -> Result<Vec<Result<Found>>> {
        if reads.is_empty() {
            return Ok(Vec::new());
        }
        let synced = self.client.sync("/");
        let found = self.read(reads).await?;
        synced.await.map_err(broken)?;
        Ok(found)
    }

    /// The latest children of each of `parents`. One that is missing has none.
    pub(crate) async fn children(&self, parents: Vec<String>) -> Result<Vec<Result<Vec<String>>>> {
        let found = self.read_latest(parents.into_iter().map(Read::Children).collect()).await?;
        Ok(found.into_iter().map(|found| found.map(Found::children)).collect())
    }
}

fn chunks<T>(items: Vec<T>, most: usize, bytes: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut chunks: Vec<Vec<T>> = Vec::new();
    let mut total = 0;
    for item in items {
        let size = bytes(&item);
        total += size;
        match chunks.last_mut() {
            Some(chunk) if chunk.len() < most && total <= MAX_BYTES => chunk.push(item),
            _ => {
                chunks.push(vec![item]);
                total = size;
            }
        }
    }
    chunks
}
