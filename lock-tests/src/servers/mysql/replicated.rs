//! A primary and its replica, behind an address that follows the primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock};
use sqlx::Row;
use sqlx::mysql::MySqlRow;
use tokio::time::sleep;

use super::{FAULTS, Flavor, PASSWORD, Server, open, stored, strike, url};
use crate::Harness;
use crate::servers::{Proxy, Setup};

/// Two servers with asynchronous replication. Each starts read-only, until it is promoted.
pub struct Replicated {
    servers: [Server; 2],
    primary: AtomicUsize,
    address: Proxy,
}

impl Replicated {
    /// Starts both. The tables exist on both, and have been used.
    pub async fn start(flavor: Flavor) -> Self {
        let start = || async {
            let idle = flavor.pick("--skip-replica-start", "--skip-slave-start");
            let flags = ["--read-only", "--log-bin=binlog", "--relay-log=relay", idle];
            let server = Server::start(flavor, &flags, None).await;
            server.sql("GRANT REPLICATION SLAVE ON *.* TO app@localhost").await;
            server
        };
        let servers: [Server; 2] = tokio::join!(start(), start()).into();
        let address = Proxy::start(servers[0].container.port()).await;
        let pair = Self { servers, primary: AtomicUsize::new(1), address };
        pair.swap(false).await;
        let config = format!("{}?safety=relaxed", pair.url()).parse().expect("a URL");
        open(config).connect().await.expect("a first client");
        pair.catch_up().await;
        pair
    }

    /// The server that takes writes.
    pub fn primary(&self) -> &Server {
        &self.servers[self.primary.load(SeqCst)]
    }

    /// The other one.
    pub fn replica(&self) -> &Server {
        &self.servers[1 - self.primary.load(SeqCst)]
    }

    /// Waits until the replica has all that the primary has now.
    pub async fn catch_up(&self) {
        let flavor = self.primary().flavor;
        let status =
            self.primary().sql(flavor.pick("SHOW BINARY LOG STATUS", "SHOW MASTER STATUS")).await;
        let [file, position]: [String; 2] = [0, 1].map(|column| status[0].get_unchecked(column));
        let function = flavor.pick("SOURCE_POS_WAIT", "MASTER_POS_WAIT");
        let wait = format!("SELECT IFNULL({function}('{file}', {position}, 5), -1) >= 0");
        let probe = || async {
            self.replica().sql(&wait).await[0].get_unchecked::<bool, _>(0).then_some(())
        };
        self.replica().container.eventually("the replica has caught up", probe).await;
    }

    /// From now on the replica misses the primary's writes.
    pub async fn stop_replication(&self) {
        self.replica().sql("STOP REPLICA").await;
    }

    /// Stops the primary's writes, promotes the replica as it is, and has the other follow it.
    ///
    /// Unless the primary is killed, its clients stay connected to it.
    pub async fn swap(&self, kill: bool) {
        let (old, new) = (self.primary(), self.replica());
        let flavor = old.flavor;
        if kill {
            old.container.kill().await;
        } else {
            old.sql("SET GLOBAL read_only = 1").await;
        }
        new.sql("STOP REPLICA; RESET REPLICA ALL").await;
        let copy = dump(new).await;
        let new_log = flavor.pick("RESET BINARY LOGS AND GTIDS", "RESET MASTER");
        new.sql(&format!("{new_log}; SET GLOBAL read_only = 0")).await;
        self.address.point_at(new.container.port());
        self.primary.fetch_xor(1, SeqCst);

        if kill {
            old.container.start().await;
        }
        let port = new.container.port();
        let source = format!(
            "SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'app', SOURCE_PASSWORD = '{PASSWORD}', SOURCE_CONNECT_RETRY = 1"
        );
        let follow = flavor.pick(
            format!("CHANGE REPLICATION SOURCE TO {source}, GET_SOURCE_PUBLIC_KEY = 1"),
            format!(
                "CHANGE MASTER TO {}, MASTER_USE_GTID = no",
                source.replace("SOURCE", "MASTER")
            ),
        );
        old.sql(&format!("{copy}; {follow}; START REPLICA")).await;
    }
}

/// Statements that make another server's database equal to this one's.
async fn dump(server: &Server) -> String {
    let value = |row: &MySqlRow, column: usize| match row.get_unchecked::<Option<&[u8]>, _>(column)
    {
        Some(bytes) => {
            let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("UNHEX('{digits}')")
        }
        None => "NULL".into(),
    };
    let values = |row: &MySqlRow| {
        (0..row.len()).map(|column| value(row, column)).collect::<Vec<_>>().join(",")
    };
    // The database stays, since a client may still be logging in to the old primary.
    let mut sql = String::from("USE locks");
    for table in server.sql("SHOW TABLES FROM locks").await {
        let table: String = table.get_unchecked(0);
        let rows = server
            .sql(&format!("SHOW CREATE TABLE locks.{table}; SELECT * FROM locks.{table}"))
            .await;
        sql +=
            &format!("; DROP TABLE IF EXISTS {table}; {}", rows[0].get_unchecked::<String, _>(1));
        if rows.len() > 1 {
            let rows: Vec<String> = rows[1..].iter().map(values).collect();
            sql += &format!("; INSERT INTO {table} VALUES ({})", rows.join("),("));
        }
    }
    sql
}

#[async_trait]
impl Harness for Replicated {
    fn url(&self) -> String {
        url("app", self.address.port(), "locks")
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        open(config)
    }

    async fn stored(&self, config: &Config) -> usize {
        stored(&self.url(), config).await
    }
}

#[async_trait]
impl Setup for Replicated {
    fn faults(&self) -> Vec<&'static str> {
        [FAULTS.as_slice(), &["failover", "switchover", "truncate", "restore a dump"]].concat()
    }

    async fn strike(&self, fault: &str) {
        if let "failover" | "switchover" = fault {
            // The replica has seen the start of this primary's reign, and misses its end.
            self.catch_up().await;
            self.stop_replication().await;
            sleep(Duration::from_millis(300)).await;
            self.swap(fault == "failover").await;
        } else {
            strike(self.primary(), fault).await;
            self.primary().sql("SET GLOBAL read_only = 0").await;
        }
    }
}
