//! Packs many reads or writes into few requests.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::store::{Moment, restart_time_limit};
use parking_lot::Mutex;
use zookeeper_client::{Acl, Acls, Client, Error, MultiReadResult, MultiWriteError, Stat};

use super::acl::inherit;
use super::lease::SessionLease;
use super::request::{Found, Outcome, Packing, Read, Step, Write, split};
use crate::error::{Result, connection_lost, node_error, request_error};
use crate::settings::Settings;

/// The most reads in one request. It bounds the reply, whose size is not known beforehand.
const MAX_READS: usize = 512;

/// A step that has yet to take effect, and the place for its outcome.
type Pending<'a> = (&'a Step, &'a mut Outcome);

/// The driver's client for one connection.
///
/// A call to the store can take several round trips, so each request restarts its time limit.
pub(crate) struct NodeClient {
    pub driver: Client,
    /// The server's `host:port`.
    pub server: String,
    pub settings: Arc<Settings>,
    pub lease: Mutex<SessionLease>,
    /// The last transaction that is known to have added or removed a queue under `/locks`.
    pub last_queue_change: AtomicI64,
    /// The ACL for new nodes.
    acl: Mutex<Arc<[Acl]>>,
}

impl NodeClient {
    /// `dialed_at` is when the client began to open the connection.
    pub(crate) fn new(
        driver: Client,
        server: String,
        settings: Arc<Settings>,
        dialed_at: Moment,
    ) -> Self {
        let lease = Mutex::new(SessionLease::new(driver.session_timeout(), dialed_at));
        let acl = Mutex::new(Arc::from(&*Acls::creator_all()));
        Self { driver, server, settings, lease, last_queue_change: AtomicI64::new(0), acl }
    }

    /// The timeout that the server gave, which is the real length of a lease.
    pub(crate) fn session_timeout(&self) -> Duration {
        self.driver.session_timeout()
    }

    pub(crate) fn acl(&self) -> Arc<[Acl]> {
        self.acl.lock().clone()
    }

    /// New nodes inherit the ACL of `/locks`, so that this one node says who shares the locks.
    pub(crate) fn inherit_acl(&self, acl_of_locks: Vec<Acl>) {
        *self.acl.lock() = inherit(acl_of_locks, &self.settings.config).into();
    }

    pub(crate) async fn read_acl(&self, path: &str) -> Result<(Vec<Acl>, Stat), Error> {
        restart_time_limit();
        let sent = Moment::now();
        let found = self.driver.get_acl(path).await;
        if matches!(found, Ok(_) | Err(Error::NoNode | Error::NoAuth)) {
            self.lease.lock().answered(sent, Moment::now());
        }
        found
    }

    /// Carries out `steps`, with an outcome each. An error leaves all outcomes unknown.
    pub(crate) async fn commit(&self, steps: &[Step], packing: Packing) -> Result<Vec<Outcome>> {
        let acl = self.acl();
        let acl_bytes: usize = acl.iter().map(|to| 12 + to.scheme().len() + to.id().len()).sum();
        let bytes = |write: &Write| match write {
            Write::Create(path, data, _) => 32 + path.len() + data.len() + acl_bytes,
            Write::Set(path, data, _) => 32 + path.len() + data.len(),
            Write::Delete(path, _) | Write::CheckExists(path) => 32 + path.len(),
        };
        let mut outcomes: Vec<Outcome> = steps.iter().map(|_| Ok(Vec::new())).collect();
        let mut pending: Vec<Pending> = steps.iter().zip(&mut outcomes).collect();
        // One failing step fails its whole transaction. The others are sent again in smaller ones.
        let sizes: &[usize] = match packing {
            Packing::Together => &[usize::MAX, 32, 1],
            Packing::Apart => &[1],
        };
        for &size in sizes {
            if pending.is_empty() {
                break;
            }
            restart_time_limit();
            let groups = split(pending, size, |(step, _)| step.iter().map(bytes).sum());
            let sent: Vec<_> = groups.into_iter().map(|g| self.send(g, Acls::new(&acl))).collect();
            pending = try_join_all(sent).await?.into_iter().flatten().collect();
        }
        Ok(outcomes)
    }

    /// Sends one transaction without waiting to be polled, so transactions keep the order of the
    /// calls. The future returns the steps that had no effect only because another step failed.
    fn send<'a, 's>(
        &'a self,
        mut steps: Vec<Pending<'s>>,
        acl: Acls<'_>,
    ) -> impl Future<Output = Result<Vec<Pending<'s>>>> + use<'a, 's> {
        let mut writer = self.driver.new_multi_writer();
        let added = steps.iter().flat_map(|(step, _)| *step).try_for_each(|write| match write {
            Write::Create(path, data, mode) => writer.add_create(path, data, &mode.with_acls(acl)),
            Write::Set(path, data, version) => writer.add_set_data(path, data, *version),
            Write::Delete(path, version) => writer.add_delete(path, *version),
            Write::CheckExists(path) => writer.add_check_version(path, -1),
        });
        let sent = Moment::now();
        let heartbeat = self.lease.lock().provable(sent);
        let reply = added.map(|()| writer.commit());
        async move {
            match reply.map_err(request_error)?.await {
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
                Err(error) => return Err(request_error(error.into())),
            }
            // Even a transaction that failed has been through the leader and a quorum.
            self.lease.lock().prove(heartbeat);
            self.lease.lock().answered(sent, Moment::now());
            Ok(steps)
        }
    }

    pub(crate) async fn commit_one(&self, step: Step) -> Result<Outcome> {
        self.commit(&[step], Packing::Apart).await?.pop().ok_or_else(connection_lost)
    }

    /// Commits a write that changes nothing, which proves that the server is with the leader.
    pub(crate) async fn confirm_session(&self) -> Result<()> {
        let check = Write::CheckExists(self.settings.layout.locks.clone());
        self.commit_one(vec![check]).await.map(drop)
    }

    /// Deletes each of `paths` that exists and has no children.
    pub(crate) async fn delete(&self, paths: impl Iterator<Item = String>) -> Result<Vec<Outcome>> {
        let steps: Vec<Step> = paths.map(|path| vec![Write::Delete(path, None)]).collect();
        self.commit(&steps, Packing::Together).await
    }

    /// What each read found, or why the server refused it.
    pub(crate) async fn read(&self, reads: Vec<Read>) -> Result<Vec<Result<Found>>> {
        restart_time_limit();
        let bytes = |(Read::Data(path) | Read::Children(path)): &&Read| 16 + path.len();
        let (sent, mut replies) = (Moment::now(), Vec::new());
        for group in split(reads.iter().collect(), MAX_READS, bytes) {
            let mut reader = self.driver.new_multi_reader();
            let added = group.into_iter().try_for_each(|read| match read {
                Read::Data(path) => reader.add_get_data(path),
                Read::Children(path) => reader.add_get_children(path),
            });
            added.map_err(request_error)?;
            replies.push(reader.commit());
        }
        let results = try_join_all(replies).await.map_err(request_error)?;
        if !reads.is_empty() {
            self.lease.lock().answered(sent, Moment::now());
        }
        let found = |(result, Read::Data(path) | Read::Children(path))| match result {
            MultiReadResult::Data { data, stat } => Ok(Found::Data(data, stat)),
            MultiReadResult::Children { children } => Ok(Found::Children(children)),
            MultiReadResult::Error { err: Error::NoNode } => Ok(Found::Nothing),
            MultiReadResult::Error { err } => Err(node_error(&path, err)),
            _ => Err(request_error(Error::Unimplemented)),
        };
        Ok(results.into_iter().flatten().zip(reads).map(found).collect())
    }

    /// Fails on a server before 3.6, which lacks `multiRead`.
    ///
    /// Such a server answers ahead of all other replies and hangs up. So no earlier request may be
    /// pending, or the driver would report only a broken connection.
    pub(crate) async fn check_version(&self) -> Result<()> {
        self.read(vec![Read::Data(self.settings.layout.locks.clone())]).await.map(drop)
    }

    /// Like `read`, but a follower first catches up with all that the leader has committed.
    pub(crate) async fn read_latest(&self, reads: Vec<Read>) -> Result<Vec<Result<Found>>> {
        if reads.is_empty() {
            return Ok(Vec::new());
        }
        let synced = self.driver.sync("/");
        let found = self.read(reads).await?;
        synced.await.map_err(request_error)?;
        Ok(found)
    }

    /// The latest children of each of `parents`. A parent that is missing has none.
    pub(crate) async fn children(&self, parents: Vec<String>) -> Result<Vec<Result<Vec<String>>>> {
        let found = self.read_latest(parents.into_iter().map(Read::Children).collect()).await?;
        Ok(found.into_iter().map(|found| found.map(Found::children)).collect())
    }
}
