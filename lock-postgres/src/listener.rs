//! Hears of grants to this client's waiters, on a connection of its own.
//!
//! A client listens from the time of its first waiter on. Its waiters poll until a notification has
//! been seen to arrive, which through a transaction pooler none does.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lock_core::store::{ClaimId, StoreError, Wake, login_step};
use lock_sql::pool::Purpose;
use parking_lot::Mutex;
use sqlx::Executor;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::client::Client;
use crate::failure::explain;

/// How long a notification may take, once the request that sent it has been answered.
const DELIVERY: Duration = Duration::from_secs(1);
/// How long a connection may be silent before it is tested, and how long that test may take.
const SILENCE: Duration = Duration::from_secs(5);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(2);
const RETRY_BEHIND_POOLER: Duration = Duration::from_secs(300);

/// Waiters can do without a listener, so it takes none of the last fifth of the server's connections.
const HAS_ROOM: &str = "SELECT FROM pg_stat_activity WHERE datname IS NOT NULL \
    HAVING count(*) < current_setting('max_connections')::int * 0.8";

pub(crate) struct Listener {
    /// The number in the name of this client's channel.
    pub channel: u64,
    is_listening: AtomicBool,
    wanted: Notify,
    /// The connection, between two calls of [`Self::next_wake`].
    pub connection: Mutex<Option<PgListener>>,
}

impl Default for Listener {
    fn default() -> Self {
        let (is_listening, wanted, connection) = Default::default();
        Self { channel: random_channel(), is_listening, wanted, connection }
    }
}

impl Listener {
    pub(crate) fn is_listening(&self) -> bool {
        self.is_listening.load(SeqCst)
    }

    /// Has [`Self::next_wake`] open a connection, if it has none.
    pub(crate) fn start(&self) {
        self.wanted.notify_one();
    }

    pub(crate) async fn next_wake(&self, client: &Client) -> Wake {
        let kept = self.connection.lock().take();
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.connect(client).await,
        };
        loop {
            match timeout(SILENCE, connection.try_recv()).await {
                Ok(Ok(Some(notification))) => {
                    *self.connection.lock() = Some(connection);
                    return Wake::Claims(
                        notification.payload().replace('-', "").parse().into_iter().collect(),
                    );
                }
                Err(_) if matches!(timeout(SILENCE, connection.execute("")).await, Ok(Ok(_))) => {}
                _ => break self.is_listening.store(false, SeqCst),
            }
        }
        Wake::All
    }

    async fn connect(&self, client: &Client) -> PgListener {
        self.is_listening.store(false, SeqCst);
        let channel = format!("fencelock_{}", self.channel);
        loop {
            self.wanted.notified().await;
            match probe(client).await {
                Ok(Some(mut connection)) => {
                    if let Ok(Ok(())) = timeout(SILENCE, connection.listen(&channel)).await {
                        self.is_listening.store(true, SeqCst);
                        return connection;
                    }
                }
                Ok(None) => sleep(RETRY_BEHIND_POOLER).await,
                Err(error) => tracing::debug!(%error, "cannot listen, so waiters poll"),
            }
            sleep(RETRY_AFTER_ERROR).await;
        }
    }
}

/// Opens a connection, and returns it if a notification from another connection reaches it.
pub(crate) async fn probe(client: &Client) -> Result<Option<PgListener>, StoreError> {
    let send = async |sql: String| {
        let mut pooled = client.get(Purpose::Query).await?;
        login_step(pooled.connection()?.send(&sql)).await?.map_err(explain)
    };
    if send(HAS_ROOM.into()).await?.is_empty() {
        return Err(StoreError::Overloaded("the server has few connections left".into()));
    }
    let channel = format!("fencelock_{}", random_channel());
    let pool = PgPoolOptions::new()
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy_with(client.options.login().await?);
    let mut connection = login_step(PgListener::connect_with(&pool)).await?.map_err(explain)?;
    connection.eager_reconnect(false);
    login_step(connection.listen(&channel)).await?.map_err(explain)?;
    send(format!("NOTIFY {channel}")).await?;
    match login_step(timeout(DELIVERY, connection.try_recv())).await? {
        Ok(Ok(Some(_))) => Ok(Some(connection)),
        Ok(_) => Err(StoreError::Unavailable("the connection for notifications broke".into())),
        Err(_) => Ok(None),
    }
}

fn random_channel() -> u64 {
    ClaimId::random().0 as u64 >> 1
}
