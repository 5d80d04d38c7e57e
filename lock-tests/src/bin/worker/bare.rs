//! The well-known Redis lock, which the history checker must catch out.
//!
//! It is as careful as that recipe can be: it deletes only its own key, gives up before the key
//! expires, and takes the machine's monotonic clock for a token.

use fencelock::{Config, Error};
use lock_tests::worker::now;
use redis::aio::MultiplexedConnection;
use redis::{Client, RedisResult, cmd};
use tokio::sync::Mutex;

use crate::contend::{Lock, Turn, work};

const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

pub struct Bare {
    config: Config,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Bare {
    pub fn new(url: &str) -> Self {
        Self { config: url.parse().unwrap(), connection: Mutex::default() }
    }

    async fn connection(&self) -> RedisResult<MultiplexedConnection> {
        let mut connection = self.connection.lock().await;
        if let Some(open) = &*connection {
            return Ok(open.clone());
        }
        let client = Client::open(self.config.to_string())?;
        Ok(connection.insert(client.get_multiplexed_async_connection().await?).clone())
    }

    /// One try, on the turn's first name. It has no shared modes, which harms only its speed.
    async fn try_once(&self, worker: usize, turn: &Turn) -> RedisResult<()> {
        let mut connection = self.connection().await?;
        let (name, lease, id) = (turn.names[0].as_str(), self.config.lease(), fastrand::u64(..));
        let key = format!("{}:lock:{name}", self.config.prefix());
        let sent = now();
        let mut set = cmd("SET");
        set.arg(&key).arg(id).arg("NX").arg("PX").arg(lease.as_millis() as u64);
        if set.query_async(&mut connection).await? {
            let tokens = [(name, now().as_micros() as u64)].into();
            work(worker, turn, tokens, || now() < sent + lease.mul_f64(0.9)).await;
            cmd("EVAL").arg(RELEASE).arg(1).arg(&key).arg(id).exec_async(&mut connection).await?;
        }
        Ok(())
    }
}

impl Lock for Bare {
    async fn take(&self, worker: usize, turn: &Turn) -> Result<(), Error> {
        if self.try_once(worker, turn).await.is_err() {
            *self.connection.lock().await = None;
        }
        Ok(())
    }
}
