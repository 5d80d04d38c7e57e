//! The task that keeps a session connected, and opens a new one when it has expired.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join3;
use lock_core::store::{Epoch, Moment, StoreError};
use tokio::sync::{SetOnce, watch};
use tokio::time::{sleep, timeout};
use zookeeper_client::SessionId;

use super::dialer::{Dialed, Dialer};
use super::heartbeat::send_heartbeats;
use crate::claims::{
    Connection, Jobs, Wakes, delete_claims, delete_expired_claims, reconcile, run_jobs,
    token_offset,
};
use crate::error::{Result, connection_lost};
use crate::nodes::create_path;
use crate::queue::OwnedNodes;
use crate::settings::Settings;

/// The result of the last attempt to connect, or `None` while there is none to give to callers.
pub(super) type Status = Option<Result<Arc<Connection>>>;

pub(super) struct SessionTask {
    settings: Arc<Settings>,
    wakes: Arc<Wakes>,
    status: watch::Sender<Status>,
    dialer: Dialer,
    /// The session's nodes, between two connections.
    owned: OwnedNodes,
    /// When `/locks` was created, by the server's clock, and the session that last saw it.
    locks_created: Option<(i64, SessionId)>,
    /// The latest `pzxid` of `/locks` that any connection has seen.
    last_queue_change: i64,
    epoch: Epoch,
}

impl SessionTask {
    pub(super) fn new(
        settings: Arc<Settings>,
        wakes: Arc<Wakes>,
        status: watch::Sender<Status>,
    ) -> Self {
        let (dialer, (owned, locks_created, last_queue_change, epoch)) =
            (Dialer::new(settings.clone()), Default::default());
        Self { settings, wakes, status, dialer, owned, locks_created, last_queue_change, epoch }
    }

    pub(super) async fn run(mut self, closing: Arc<SetOnce<()>>) {
        loop {
            let dialed = tokio::select! {
                biased;
                _ = closing.wait() => return,
                dialed = self.dialer.dial() => dialed,
            };
            let served = match dialed {
                Ok(dialed) => self.serve(dialed, &closing).await,
                Err(error) => Err(error),
            };
            let Err(error) = served else { continue };
            tracing::debug!(store = %self.settings.config, %error, "cannot connect");
            let retry_after = match error {
                StoreError::Unavailable(_) => self.settings.config.request_timeout() / 20,
                // The jitter spreads out the many clients that wait for a full server.
                _ => Duration::from_millis(fastrand::u64(250..750)),
            };
            self.status.send_replace(Some(Err(error)));
            tokio::select! {
                () = sleep(retry_after) => {}
                _ = closing.wait() => return,
            }
        }
    }

    /// Runs one connection to its end. It returns an error only if waiting callers should get it.
    async fn serve(&mut self, dialed: Dialed, closing: &SetOnce<()>) -> Result<()> {
        let Dialed { nodes, mut driver_task, is_resumed } = dialed;
        self.status.send_replace(None);
        // A new session never adopts the nodes of the last one. The server deletes them.
        let owned = Some(mem::take(&mut self.owned)).filter(|_| is_resumed).unwrap_or_default();
        let mut driver_state = nodes.driver.state_watcher();
        let (connection, jobs) = Connection::new(nodes, self.wakes.clone(), owned);
        let (connection, start, mut was_up) = (Arc::new(connection), Moment::now(), false);
        let request_timeout = self.settings.config.request_timeout();
        let work = async {
            self.prepare(&connection, is_resumed).await?;
            was_up = true;
            self.status.send_replace(Some(Ok(connection.clone())));
            self.wakes.all();
            run_maintenance(&connection, jobs).await
        };
        let close = async {
            closing.wait().await;
            // The end of the session would delete the nodes too, but not their parents.
            let _ = timeout(request_timeout, delete_claims(&connection, |_, _, _| true)).await;
        };
        let result = tokio::select! {
            biased;
            _ = driver_state.changed() => Err(connection_lost()),
            () = &mut driver_task => Err(connection_lost()),
            result = work => result,
            () = close => Ok(()),
        };
        self.owned = connection.take_owned_nodes();
        let seen = connection.nodes.last_queue_change.load(Relaxed);
        self.last_queue_change = self.last_queue_change.max(seen);
        // Waiting callers are not notified of this, because they wait for the next attempt.
        self.status.send_if_modified(|status| {
            *status = None;
            false
        });
        let was_slow = Moment::now().since(start) >= self.settings.dial_timeout();
        match result {
            Ok(()) => {
                // The driver closes the session once its last client is dropped.
                drop(connection);
                let _ = timeout(request_timeout, driver_task).await;
            }
            Err(error) if was_up => {
                tracing::info!(store = %self.settings.config, %error, "reconnecting");
                self.wakes.all();
            }
            // Silence is not an answer. Callers have their own limit for waiting.
            Err(StoreError::Unavailable(_)) if was_slow => {}
            Err(error) => {
                if is_resumed && matches!(error, StoreError::Denied(_)) {
                    self.dialer.forget_session("it has lost its rights");
                }
                return Err(error);
            }
        }
        Ok(())
    }

    async fn prepare(&mut self, connection: &Connection, is_resumed: bool) -> Result<()> {
        let (nodes, config) = (&connection.nodes, &self.settings.config);
        if is_resumed {
            // After this write, nothing that the last connection sent can still be committed.
            nodes.confirm_session().await?;
        }
        // These share one round trip. If the offset cannot be read, the call that needs it says so.
        let ((), _, (acl, stat)) = try_join3(
            nodes.check_version(),
            token_offset(connection, 0).map(Ok),
            create_path(nodes, &self.settings.layout.locks),
        )
        .await?;
        nodes.inherit_acl(acl);
        // A store that has forgotten both the session and `/locks`, or has gone back to an older
        // snapshot, has forgotten other clients' grants too. Their holders may not know yet.
        let session = nodes.driver.session_id();
        let before = self.locks_created.replace((stat.ctime, session));
        let was_emptied =
            before.is_some_and(|(created, seen_by)| created != stat.ctime && seen_by != session);
        let went_back = stat.pzxid < mem::replace(&mut self.last_queue_change, stat.pzxid);
        if was_emptied || went_back {
            tracing::warn!(store = %config, "ZooKeeper has lost its data, so tokens may fall");
            self.epoch = Epoch::after(Moment::now()).with_lease(nodes.session_timeout());
        }
        *connection.epoch.lock() = self.epoch;
        // This comes last, since its deletions would hide that `/locks` has gone back.
        if is_resumed { reconcile(connection).await } else { Ok(()) }
    }
}

/// Does a connection's background work, until some of it fails or the connection is abandoned.
async fn run_maintenance(connection: &Connection, jobs: Jobs) -> Result<()> {
    tokio::select! {
        () = connection.abandoned() => Err(connection_lost()),
        () = run_jobs(connection, jobs) => Err(connection_lost()),
        result = send_heartbeats(&connection.nodes) => result,
        result = delete_expired_claims(connection) => result,
    }
}
