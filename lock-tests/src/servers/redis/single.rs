//! A single server: plain, locked down, or in use as a cache.

use std::time::Duration;

use async_trait::async_trait;
use redis::aio::MultiplexedConnection;

use super::server::connect;
use super::{Server, Traffic, harness, image};
use crate::servers::{Certs, Setup, free_port};

/// The commands that the manual lists for a user with the fewest rights.
pub const RIGHTS: &str = "+eval +evalsha +info +time +get +mget +set +del +exists +pexpireat \
                          +pttl +persist +hget +hmget +hset +hdel +hrandfield +scan +hscan";

/// The further commands without which waiters poll.
pub const PUBSUB_RIGHTS: &str = "+publish +subscribe";

/// Every prefix, since each conformance case has its own.
const KEYS: &str = "~*:lock:* ~*:fencelock:*";

/// One server.
pub struct Single {
    /// The server.
    pub server: Server,
    /// Its certificates, if it has TLS.
    pub certs: Option<Certs>,
    url: String,
    db: u8,
    traffic: Option<Traffic>,
}

/// Plain TCP with no login. It keeps its data through a restart.
pub async fn single() -> Single {
    // Under `everysec` a slow disk postpones the write itself, which SIGKILL then loses.
    let server = Server::new(image(0), "appendonly yes\nappendfsync no").await;
    Single { url: server.url(), server, certs: None, db: 0, traffic: None }
}

/// The oldest version that is supported, with the fewest rights.
pub async fn oldest() -> Single {
    let user = format!("user app on >secret {KEYS} allchannels {RIGHTS} {PUBSUB_RIGHTS}");
    let server = Server::new("redis6", &format!("user default off\n{user}")).await;
    let url = format!("redis://app:secret@127.0.0.1:{}", server.port());
    Single { server, certs: None, url, db: 0, traffic: None }
}

/// A cache with this `maxmemory-policy`, whose contents another client replaces every two seconds.
pub async fn evicting(policy: &str) -> Single {
    let config =
        format!("maxmemory 32mb\nmaxmemory-policy {policy}\nmaxmemory-eviction-tenacity 100");
    let server = Server::new(image(1), &format!("{config}\nsave \"\"")).await;
    let traffic = Some(Traffic::start(&server, 10_000, Duration::from_secs(2)).await);
    Single { url: server.url(), server, certs: None, db: 0, traffic }
}

/// TLS with a private authority and client certificates, the fewest rights, RESP3 and database 3.
pub async fn secured() -> Single {
    let (certs, port) = (Certs::generate(), free_port());
    let config = format!(
        "tls-port {port}\ntls-cert-file /certs/server.crt\ntls-key-file /certs/server.key
         tls-ca-cert-file /certs/ca.crt\nuser default off
         user app on >p@ss/w#rd% {KEYS} &*:fencelock:* {RIGHTS} {PUBSUB_RIGHTS} +select"
    );
    let server = Server::of(Server::spec(image(1), &config, &[]).certs(&certs)).await;
    let [ca, cert, key] =
        ["ca.crt", "client.crt", "client.key"].map(|file| certs.path(file).display().to_string());
    let url = format!(
        "rediss://app:p%40ss%2Fw%23rd%25@127.0.0.1:{port}/3\
         ?protocol=resp3&tls_ca={ca}&tls_cert={cert}&tls_key={key}"
    );
    Single { server, certs: Some(certs), url, db: 3, traffic: None }
}

/// The fewest rights, and none for pub/sub.
pub async fn without_pubsub() -> Single {
    let config = format!("user default off\nuser app on >secret {KEYS} {RIGHTS}");
    let server = Server::new(image(2), &config).await;
    let url = format!("valkey://app:secret@127.0.0.1:{}", server.port());
    Single { server, certs: None, url, db: 0, traffic: None }
}

impl Single {
    async fn connections(&self) -> Vec<MultiplexedConnection> {
        let mut admin = self.server.admin().await.unwrap();
        redis::cmd("SELECT").arg(self.db).exec_async(&mut admin).await.unwrap();
        vec![admin]
    }
}

harness!(Single);

#[async_trait]
impl Setup for Single {
    fn faults(&self) -> Vec<&'static str> {
        if self.traffic.is_some() {
            return vec!["evict"];
        }
        let losses = ["restart", "restart empty", "flush", "delete some keys"];
        [&losses[..], &["freeze", "flush scripts", "close connections"]].concat()
    }

    async fn strike(&self, fault: &str) {
        let server = &self.server;
        match fault {
            "restart" => server.restart().await,
            "restart empty" => server.replace().await,
            "flush" => server.run("FLUSHALL").await,
            "delete some keys" => server.delete_some_keys().await,
            "evict" => server.evict().await,
            "freeze" => {
                server.pause().await;
                tokio::time::sleep(Duration::from_millis(fastrand::u64(200..2500))).await;
                server.unpause().await;
            }
            "flush scripts" => server.run("SCRIPT FLUSH").await,
            "close connections" => {
                server.run("CLIENT KILL TYPE normal").await;
                server.run("CLIENT KILL TYPE pubsub").await;
            }
            _ => panic!("no fault {fault:?}"),
        }
        server.ready().await;
    }
}

/// A single server that somebody else runs.
pub struct Existing {
    /// Its URL, which redis-rs must take too.
    pub url: String,
}

impl Existing {
    async fn connections(&self) -> Vec<MultiplexedConnection> {
        vec![connect(&self.url).await.expect("a single server that redis-rs can reach")]
    }
}

harness!(Existing);
