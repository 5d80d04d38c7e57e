//! The backend's public face.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{Claim, Op, Page, State, StoreError, Target, Wake};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};
use tokio::sync::{SetOnce, watch};
use tokio::task::JoinSet;

use crate::connection::{Connection, lock};
use crate::error::{Result, lost};
use crate::session::{Session, Status};
use crate::settings::Settings;
use crate::wakes::Wakes;

/// A client of a ZooKeeper ensemble, with one session for all its claims.
///
/// ```
/// # use lock_zookeeper::ZooKeeperStore;
/// let store = ZooKeeperStore::new("zookeeper://127.0.0.1:2181/shop".parse()?)?;
/// # Ok::<(), lock_core::Error>(())
/// ```
pub struct ZooKeeperStore {
    settings: Arc<Settings>,
    wakes: Arc<Wakes>,
    closing: Arc<SetOnce<()>>,
    status: OnceLock<watch::Receiver<Status>>,
    /// The session's task, from first use. It stops when this is dropped.
    task: Mutex<JoinSet<()>>,
}

impl ZooKeeperStore {
    /// Checks `config`. It connects on first use.
    pub fn new(config: Config) -> Result<Self, Error> {
        Ok(Self {
            settings: Arc::new(Settings::new(config)?),
            wakes: Arc::default(),
            closing: Arc::default(),
            status: OnceLock::new(),
            task: Mutex::default(),
        })
    }

    /// The connection that is up, or else the outcome of the next attempt to make one.
    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut is_first = false;
        let status = self.status.get_or_init(|| {
            is_first = true;
            let (sender, status) = watch::channel(Err(lost()));
            let session = Session::new(self.settings.clone(), self.wakes.clone(), sender);
            lock(&self.task).spawn(session.run(self.closing.clone()));
            status
        });
        let mut status = status.clone();
        if !is_first
            && let Ok(connection) = &*status.borrow_and_update()
            && !connection.is_abandoned()
        {
            return Ok(connection.clone());
        }
        let ended = |_| StoreError::Unavailable("the client is closed".into());
        status.changed().await.map_err(ended)?;
        status.borrow().clone()
    }
}

#[async_trait]
impl DistributedLock for ZooKeeperStore {
    fn config(&self) -> &Config {
        &self.settings.config
    }

    async fn connect(&self) -> Result<()> {
        let connection = self.connection().await?;
        connection.check_pause()?;
        connection.check_rights().await
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State>> {
        match self.connection().await {
            Ok(connection) => connection.apply(ops).await,
            Err(error) => vec![Err(error); ops.len()],
        }
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State>> {
        let answers = async { self.connection().await?.renew(claims).await };
        answers.await.unwrap_or_else(|error| vec![Err(error); claims.len()])
    }

    async fn changed(&self) -> Wake {
        self.wakes.next().await
    }

    async fn inspect(&self, name: &str) -> Result<Queue> {
        self.connection().await?.inspect(name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        self.connection().await?.list(prefix, cursor).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool> {
        self.connection().await?.revoke(name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<()> {
        self.connection().await?.stamp(name, keep).await
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>> {
        self.connection().await?.stamped(name).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.connection().await?.diagnose().await
    }

    async fn close(&self) {
        let _ = self.closing.set(());
        let mut task = std::mem::take(&mut *lock(&self.task));
        task.join_next().await;
    }
}

impl fmt::Debug for ZooKeeperStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ZooKeeperStore").field(&self.settings.config).finish()
    }
}
