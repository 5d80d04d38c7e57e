//! One Redis process, and an administrator's way in.

use std::ops::Deref;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, InfoDict, RedisResult};

use crate::servers::{Container, Spec, free_port};

const ADMIN: &str = "user admin on >admin ~* &* +@all";

/// A server or a sentinel.
pub struct Server(Container);

impl Server {
    /// Starts a server with these lines in its configuration file.
    pub async fn new(image: &str, config: &str) -> Self {
        Self::of(Self::spec(image, config, &[])).await
    }

    pub(super) fn spec(image: &str, config: &str, arguments: &[&str]) -> Spec {
        let port = free_port();
        let config = format!("bind 127.0.0.1\nport {port}\n{ADMIN}\n{config}\n");
        let command = [&["redis-server", "/conf/redis.conf"], arguments].concat();
        Spec::new(image, port, command).file("/conf/redis.conf", config)
    }

    pub(super) async fn of(spec: Spec) -> Self {
        let server = Self(spec.start().await);
        server.ready().await;
        server
    }

    /// Its URL, with no login.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// A new connection with every right.
    pub async fn admin(&self) -> RedisResult<MultiplexedConnection> {
        connect(&format!("redis://admin:admin@127.0.0.1:{}", self.port())).await
    }

    /// Runs a command, which may fail. Spaces part its words.
    pub async fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<&str> = command.split_whitespace().collect();
        redis::Cmd::new().arg(words).query_async(&mut self.admin().await?).await
    }

    /// Runs a command, and returns its reply.
    pub async fn get<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).await.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Runs a command.
    pub async fn run(&self, command: &str) {
        self.get::<redis::Value>(command).await;
    }

    /// Runs a command until it succeeds.
    pub async fn insist(&self, command: &str) {
        self.eventually(command, || async { self.try_run::<redis::Value>(command).await.ok() })
            .await;
    }

    /// A field of `INFO`, if the server answers and has it.
    pub async fn info(&self, field: &str) -> Option<String> {
        self.try_run::<InfoDict>("INFO ALL").await.ok()?.get(field)
    }

    /// Whether it is a replica of `primary`, and has its data.
    pub async fn follows(&self, primary: &Self) -> bool {
        self.info("master_port").await == Some(primary.port().to_string())
            && self.info("master_link_status").await.as_deref() == Some("up")
    }

    /// Waits until it has loaded its data.
    pub async fn ready(&self) {
        self.insist("PING").await;
    }

    /// Deletes each key, or not, by the toss of a coin.
    pub async fn delete_some_keys(&self) {
        let keys: Vec<String> = self.get("KEYS *").await;
        let mut deletions = redis::pipe();
        deletions.cmd("PING");
        keys.iter().filter(|_| fastrand::bool()).for_each(|key| _ = deletions.cmd("DEL").arg(key));
        deletions.exec_async(&mut self.admin().await.unwrap()).await.unwrap();
    }

    /// Overfills it for a moment, so that it evicts most of the keys that its policy lets it.
    pub async fn evict(&self) {
        let mut flood = redis::pipe();
        flood.cmd("SETRANGE").arg("flood").arg(40 << 20).arg("x").cmd("DEL").arg("flood");
        flood.exec_async(&mut self.admin().await.unwrap()).await.unwrap();
    }

    /// Kills it, and starts it with whatever it had saved.
    pub async fn restart(&self) {
        self.kill().await;
        self.start().await;
        self.ready().await;
    }
}

impl Deref for Server {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.0
    }
}

pub(super) async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let patience = Some(crate::servers::PATIENCE);
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(patience)
        .set_response_timeout(patience);
    redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
}
