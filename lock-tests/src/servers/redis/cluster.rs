//! A Cluster of three primaries, each with a replica.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;

use super::{Server, harness, image};
use crate::servers::{Setup, eventually, free_port};

/// The nodes' `cluster-node-timeout`.
pub const NODE_TIMEOUT: Duration = Duration::from_secs(3);

/// Six nodes.
pub struct Cluster {
    /// Nodes `n` and `n + 3` make up shard `n`.
    pub nodes: Vec<Server>,
    url: String,
}

/// Starts them, and waits until every replica has its primary's data.
pub async fn cluster() -> Cluster {
    let buses = [(); 6].map(|()| free_port());
    let start = |bus| async move {
        let config = format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout {}
             cluster-require-full-coverage no\ncluster-allow-replica-migration no
             repl-diskless-sync-delay 0\nrepl-ping-replica-period 1",
            NODE_TIMEOUT.as_millis()
        );
        Server::new(image(1), &config).await
    };
    let nodes = join_all(buses.map(start)).await;
    for (epoch, node) in (1..).zip(&nodes) {
        node.run(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}")).await;
    }
    for (node, range) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.run(&format!("CLUSTER ADDSLOTSRANGE {range}")).await;
    }
    for (at, (node, bus)) in nodes.iter().zip(buses).enumerate() {
        for other in &nodes[..at] {
            other.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port())).await;
        }
    }
    for (primary, replica) in nodes.iter().zip(&nodes[3..]) {
        replica.insist(&format!("CLUSTER REPLICATE {}", id(primary).await)).await;
    }
    let url =
        format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", nodes[0].port(), nodes[1].port());
    let cluster = Cluster { nodes, url };
    cluster.settled().await;
    cluster
}

async fn id(node: &Server) -> String {
    node.get("CLUSTER MYID").await
}

async fn is_primary(node: &Server) -> bool {
    node.info("role").await.as_deref() == Some("master")
}

impl Cluster {
    /// A shard's primary and its replica.
    pub async fn shard(&self, shard: usize) -> (&Server, &Server) {
        let (one, other) = (&self.nodes[shard], &self.nodes[shard + 3]);
        if is_primary(one).await { (one, other) } else { (other, one) }
    }

    /// A key's slot, and the shard that has it.
    pub async fn locate(&self, key: &str) -> (u16, usize) {
        let slot = self.nodes[0].get(&format!("CLUSTER KEYSLOT {key}")).await;
        for shard in 0..3 {
            if self.shard(shard).await.0.try_run::<u8>(&format!("EXISTS {key}")).await.is_ok() {
                return (slot, shard);
            }
        }
        panic!("no shard serves {key}");
    }

    /// Promotes a replica without the consent of its primary.
    pub async fn promote(&self, replica: &Server) {
        replica.run("CLUSTER FAILOVER TAKEOVER").await;
        replica
            .eventually("it is promoted", || async { is_primary(replica).await.then_some(()) })
            .await;
    }

    /// Opens the migration of a slot from one shard to another.
    pub async fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        let (from, to) = (self.shard(from).await.0, self.shard(to).await.0);
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from).await)).await;
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to).await)).await;
    }

    /// Moves the keys of a migrating slot, and says whether there were any.
    pub async fn move_keys(&self, slot: u16, from: usize, to: usize) -> bool {
        let (from, to) = (self.shard(from).await.0, self.shard(to).await.0);
        let keys: Vec<String> = from.get(&format!("CLUSTER GETKEYSINSLOT {slot} 1000")).await;
        if !keys.is_empty() {
            let mut migrate = redis::cmd("MIGRATE");
            migrate
                .arg("127.0.0.1")
                .arg(to.port())
                .arg("")
                .arg(0)
                .arg(30_000)
                .arg("KEYS")
                .arg(&keys);
            migrate.exec_async(&mut from.admin().await.unwrap()).await.unwrap();
        }
        !keys.is_empty()
    }

    /// Moves the keys that are left, and hands the slot over.
    pub async fn end_migration(&self, slot: u16, from: usize, to: usize) {
        while self.move_keys(slot, from, to).await {}
        let handover = format!("CLUSTER SETSLOT {slot} NODE {}", id(self.shard(to).await.0).await);
        for shard in [to, from, 3 - from - to] {
            self.shard(shard).await.0.run(&handover).await;
        }
    }

    /// Waits until every node has the same map, with a replica that follows each primary.
    pub async fn settled(&self) {
        let settled = || async {
            for shard in 0..3 {
                let (primary, replica) = self.shard(shard).await;
                replica.follows(primary).await.then_some(())?;
            }
            let mut maps = Vec::new();
            for node in &self.nodes {
                let state: String = node.try_run("CLUSTER INFO").await.ok()?;
                let map: Vec<Vec<redis::Value>> = node.try_run("CLUSTER SLOTS").await.ok()?;
                let is_replicated = map.iter().all(|range| range.len() == 4);
                (state.contains("cluster_state:ok") && is_replicated).then_some(())?;
                maps.push(map);
            }
            maps.iter().all(|map| *map == maps[0]).then_some(())
        };
        eventually("the Cluster's nodes agree", settled).await;
    }

    async fn migrate_a_lock(&self, from: usize) {
        let (primary, to) = (self.shard(from).await.0, (from + 1) % 3);
        let keys: Vec<String> = primary.get("KEYS *fencelock:*:ticket").await;
        if let Some(key) = fastrand::choice(keys) {
            let (slot, _) = self.locate(&key).await;
            self.begin_migration(slot, from, to).await;
            self.end_migration(slot, from, to).await;
        }
    }

    async fn connections(&self) -> Vec<MultiplexedConnection> {
        join_all((0..3).map(async |shard| self.shard(shard).await.0.admin().await.unwrap())).await
    }
}

harness!(Cluster);

#[async_trait]
impl Setup for Cluster {
    fn faults(&self) -> Vec<&'static str> {
        let failovers = ["fail over", "kill primary", "freeze primary", "restart replica"];
        [&failovers[..], &["migrate a slot", "flush", "delete some keys"]].concat()
    }

    async fn strike(&self, fault: &str) {
        let shard = fastrand::usize(..3);
        let (primary, replica) = self.shard(shard).await;
        match fault {
            "fail over" => self.promote(replica).await,
            "kill primary" => {
                primary.kill().await;
                self.promote(replica).await;
                primary.start().await;
            }
            "freeze primary" => {
                primary.pause().await;
                self.promote(replica).await;
                primary.unpause().await;
            }
            "restart replica" => replica.restart().await,
            "migrate a slot" => self.migrate_a_lock(shard).await,
            "flush" => primary.run("FLUSHALL").await,
            "delete some keys" => primary.delete_some_keys().await,
            _ => panic!("no fault {fault:?}"),
        }
        self.settled().await;
    }
}
