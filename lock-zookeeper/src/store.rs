//! The `DistributedLock` trait for ZooKeeper.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Claim, Limits, Op, Page, Stamp, StampPage, State, StoreError, Target, Wake,
};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};

use crate::error::{Result, request_error};
use crate::queue::{MAX_CLAIMS, SessionQuota};
use crate::session::Session;
use crate::settings::Settings;
use crate::{claims, diagnose, inspect, nodes, stamps};

/// A client of a ZooKeeper ensemble, with one session for all its claims.
///
/// ```
/// use fencelock::zookeeper::ZooKeeperStore;
/// let store = ZooKeeperStore::new("zookeeper://127.0.0.1:2181/shop".parse()?)?;
/// # Ok::<(), fencelock::Error>(())
/// ```
pub struct ZooKeeperStore {
    settings: Arc<Settings>,
    session: Session,
    /// The token offset that the store last had. The client records it again if it gets lost.
    last_offset: AtomicU64,
}

impl ZooKeeperStore {
    /// Checks `config`. The client connects on first use.
    pub fn new(config: Config) -> Result<Self, Error> {
        let settings = Arc::new(Settings::new(config)?);
        Ok(Self {
            session: Session::new(settings.clone()),
            settings,
            last_offset: AtomicU64::new(0),
        })
    }
}

#[async_trait]
impl DistributedLock for ZooKeeperStore {
    fn config(&self) -> &Config {
        &self.settings.config
    }

    /// All calls are pipelined on one connection, so a full session can be renewed at once.
    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.renewals_in_flight = MAX_CLAIMS.div_ceil(limits.batch_size);
        limits.queries_in_flight = 256;
        limits
    }

    fn check_capacity(&self, claims: usize, name_bytes: usize) -> Result<()> {
        SessionQuota::check(claims, claims * self.settings.layout.path_overhead() + name_bytes)
    }

    async fn connect(&self) -> Result<()> {
        let connection = self.session.connection().await?;
        connection.check_pause()?;
        // A connection can look open for seconds after its server has fallen silent.
        connection.nodes.driver.sync("/").await.map_err(request_error)?;
        nodes::check_rights(&connection.nodes).await
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State>> {
        match self.session.connection().await {
            Ok(connection) => claims::apply(&connection, ops).await,
            Err(error) => vec![Err(error); ops.len()],
        }
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State>> {
        let answers = async { claims::renew(&*self.session.connection().await?, claims).await };
        answers.await.unwrap_or_else(|error| vec![Err(error); claims.len()])
    }

    async fn changed(&self) -> Wake {
        self.session.next_wake().await
    }

    async fn inspect(&self, name: &str) -> Result<Queue> {
        inspect::inspect(&self.session.connection().await?.nodes, name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        inspect::list(&self.session.connection().await?.nodes, prefix, cursor).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool> {
        inspect::revoke(&self.session.connection().await?.nodes, name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<()> {
        stamps::stamp(&self.session.connection().await?.nodes, name, keep).await
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>> {
        Ok(stamps::read(&self.session.connection().await?.nodes, vec![name.into()]).await?.pop())
    }

    async fn list_stamps(&self, prefix: &str, cursor: Option<&str>) -> Result<StampPage> {
        stamps::list(&self.session.connection().await?.nodes, prefix, cursor).await
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64> {
        let proposed = if proposed == 0 { self.last_offset.load(Relaxed) } else { proposed };
        let offset = claims::token_offset(&*self.session.connection().await?, proposed).await?;
        self.last_offset.store(offset, Relaxed);
        Ok(offset)
    }

    /// Claims end with their session, so only stamps need a sweep. It can wait for a connection
    /// that is up, and for a client that has the rights.
    async fn sweep(&self) -> Result<()> {
        let Some(connection) = self.session.current_connection() else { return Ok(()) };
        match stamps::sweep(&connection.nodes).await {
            Err(StoreError::Denied(_)) => Ok(()),
            result => result,
        }
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnose::diagnose(&self.session.connection().await?.nodes).await
    }

    async fn close(&self) {
        self.session.close().await;
    }
}

impl fmt::Debug for ZooKeeperStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ZooKeeperStore").field(&self.settings.config).finish()
    }
}
