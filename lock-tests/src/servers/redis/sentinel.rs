//! A primary with two replicas, under three sentinels.

use std::collections::HashMap;

use async_trait::async_trait;
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;

use super::{Server, harness, image};
use crate::servers::{Setup, eventually};

/// The name under which the sentinels know the primary.
pub const SERVICE: &str = "locks";

/// Makes a failover take a second or two, not ten.
const HURRY: &str = "SENTINEL DEBUG info-period 300 publish-period 300 ping-period 300";

/// Three servers and their sentinels.
pub struct Sentinels {
    /// The primary and the replicas, in no order.
    pub servers: Vec<Server>,
    /// The sentinels.
    pub sentinels: Vec<Server>,
    url: String,
}

/// Starts them, and waits until they could fail over.
pub async fn replicated() -> Sentinels {
    let start = |_| Server::new(image(0), "repl-diskless-sync-delay 0");
    let servers = join_all((0..3).map(start)).await;
    let port = servers[0].port();
    for replica in &servers[1..] {
        replica.run(&format!("REPLICAOF 127.0.0.1 {port}")).await;
    }
    let config = format!(
        "sentinel monitor {SERVICE} 127.0.0.1 {port} 2
         sentinel down-after-milliseconds {SERVICE} 5000
         sentinel failover-timeout {SERVICE} 5000
         sentinel parallel-syncs {SERVICE} 2"
    );
    let start = |_| Server::of(Server::spec(image(0), &config, &["--sentinel"]));
    let sentinels = join_all((0..3).map(start)).await;
    join_all(sentinels.iter().map(|sentinel| sentinel.run(HURRY))).await;
    let hosts: Vec<_> = sentinels.iter().map(|one| format!("127.0.0.1:{}", one.port())).collect();
    let url = format!("redis+sentinel://{}/{SERVICE}", hosts.join(","));
    let setup = Sentinels { servers, sentinels, url };
    setup.settled().await;
    setup
}

impl Sentinels {
    /// The server that the first sentinel names.
    pub async fn primary(&self) -> &Server {
        let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
        let (_, port): (String, u16) = self.sentinels[0].get(&question).await;
        self.servers.iter().find(|server| server.port() == port).expect("one of the servers")
    }

    /// The other two servers.
    pub async fn replicas(&self) -> Vec<&Server> {
        let primary = self.primary().await.port();
        self.servers.iter().filter(|server| server.port() != primary).collect()
    }

    /// Has a replica promoted, and returns when the first sentinel names it.
    pub async fn fail_over(&self) {
        let old = self.primary().await.port();
        let promoted = || async {
            if self.primary().await.port() != old {
                return Some(());
            }
            // It is refused while one is under way, and one can be given up.
            let _ = self.sentinels[0].try_run::<()>(&format!("SENTINEL FAILOVER {SERVICE}")).await;
            None
        };
        self.sentinels[0].eventually("a replica is promoted", promoted).await;
    }

    /// Waits until all agree on the primary, and both replicas follow it.
    pub async fn settled(&self) {
        let settled = || async {
            let primary = self.primary().await;
            for replica in self.replicas().await {
                replica.follows(primary).await.then_some(())?;
            }
            for sentinel in &self.sentinels {
                let view: HashMap<String, String> =
                    sentinel.try_run(&format!("SENTINEL MASTER {SERVICE}")).await.ok()?;
                let seen = ["flags", "port", "num-slaves", "num-other-sentinels"].map(|f| &view[f]);
                (seen == ["master", &primary.port().to_string(), "2", "2"]).then_some(())?;
            }
            Some(())
        };
        eventually("the sentinels and servers agree", settled).await;
    }

    async fn connections(&self) -> Vec<MultiplexedConnection> {
        vec![self.primary().await.admin().await.unwrap()]
    }
}

harness!(Sentinels);

#[async_trait]
impl Setup for Sentinels {
    fn faults(&self) -> Vec<&'static str> {
        vec![
            "fail over",
            "kill primary",
            "freeze primary",
            "restart primary",
            "restart replica",
            "restart sentinel",
        ]
    }

    async fn strike(&self, fault: &str) {
        let primary = self.primary().await;
        match fault {
            "fail over" => self.fail_over().await,
            "kill primary" => {
                primary.kill().await;
                self.fail_over().await;
                primary.start().await;
            }
            "freeze primary" => {
                primary.pause().await;
                self.fail_over().await;
                primary.unpause().await;
            }
            "restart primary" => primary.restart().await,
            "restart replica" => self.replicas().await[fastrand::usize(..2)].restart().await,
            "restart sentinel" => {
                let sentinel = &self.sentinels[fastrand::usize(..3)];
                sentinel.restart().await;
                sentinel.run(HURRY).await;
            }
            _ => panic!("no fault {fault:?}"),
        }
        self.settled().await;
    }
}
