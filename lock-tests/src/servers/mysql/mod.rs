//! MySQL and MariaDB set-ups.

mod replicated;
mod server;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock};
pub use lock_mysql::DDL;
use lock_mysql::MySqlStore;
use sqlx::{Connection, MySqlConnection, Row};
use tokio::time::sleep;

pub use self::replicated::Replicated;
pub use self::server::{Flavor, PASSWORD, Server, run, url};
use super::{Certs, Setup, matrix};
use crate::Harness;

/// Defaults that no client should notice.
const ODD_SETTINGS: &[&str] = &[
    "--default-time-zone=+09:30",
    "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH",
    "--transaction-isolation=SERIALIZABLE",
    "--autocommit=0",
    "--completion-type=CHAIN",
    "--character-set-server=latin1",
    "--default-storage-engine=MyISAM",
    "--wait-timeout=5",
];

/// One server, or else an address that somebody else runs.
pub struct Single {
    url: String,
    server: Option<Server>,
    _certs: Option<Certs>,
}

/// A server with its default settings: MySQL, or MariaDB in the matrix.
pub async fn single() -> Single {
    let server =
        Server::start(if matrix() { Flavor::MariaDb } else { Flavor::MySql }, &[], None).await;
    Single { url: server.url(), server: Some(server), _certs: None }
}

/// TLS with client certificates, a user with the fewest rights, and odd settings: MariaDB, or
/// MySQL in the matrix.
pub async fn secured() -> Single {
    let certs = Certs::generate();
    let flavor = if matrix() { Flavor::MySql } else { Flavor::MariaDb };
    let server = Server::start(flavor, ODD_SETTINGS, Some(&certs)).await;
    let grants = ["claims", "stamps", "stripes", "marker"].map(|table| {
        format!("GRANT SELECT, INSERT, UPDATE, DELETE ON fencelock_{table} TO least@localhost")
    });
    let user = format!("CREATE USER least@localhost IDENTIFIED BY '{PASSWORD}' REQUIRE X509");
    server.sql(&format!("USE locks; {DDL} {user}; {}", grants.join(";"))).await;
    let [ca, cert, key] =
        ["ca.crt", "client.crt", "client.key"].map(|file| certs.path(file).display().to_string());
    let url = url("least", server.container.port(), "locks");
    let url = format!("{url}?ssl-mode=verify_identity&ssl-ca={ca}&ssl-cert={cert}&ssl-key={key}");
    Single { url, server: Some(server), _certs: Some(certs) }
}

/// A primary and a replica behind one address: MySQL, or MariaDB in the matrix.
pub async fn replicated() -> Replicated {
    Replicated::start(if matrix() { Flavor::MariaDb } else { Flavor::MySql }).await
}

impl Single {
    /// A server that is already running. It has no faults.
    pub fn existing(url: String) -> Self {
        Self { url, server: None, _certs: None }
    }

    /// The server, which must be this set-up's own.
    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("a server in a container")
    }
}

#[async_trait]
impl Harness for Single {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        open(config)
    }

    async fn stored(&self, config: &Config) -> usize {
        stored(&self.url, config).await
    }
}

#[async_trait]
impl Setup for Single {
    fn faults(&self) -> Vec<&'static str> {
        self.server.iter().flat_map(|_| FAULTS).collect()
    }

    async fn strike(&self, fault: &str) {
        strike(self.server(), fault).await;
    }
}

/// The last release runs beside this one on a single server, and does not survive erased tables.
const FAULTS: [&str; 3] = ["restart", "freeze", "read-only"];

async fn strike(server: &Server, fault: &str) {
    let outage = Duration::from_millis(fastrand::u64(100..2500));
    match fault {
        "restart" => server.restart().await,
        "freeze" => {
            server.container.pause().await;
            sleep(outage).await;
            server.container.unpause().await;
        }
        "read-only" => {
            server.sql("SET GLOBAL read_only = 1").await;
            sleep(outage).await;
            server.sql("SET GLOBAL read_only = 0").await;
        }
        "truncate" => drop(server.sql("TRUNCATE locks.fencelock_claims").await),
        "restore a dump" => {
            server.dump("locks").await;
            sleep(outage).await;
            server.restore("locks").await;
        }
        _ => panic!("no such fault: {fault}"),
    }
}

fn open(config: Config) -> Arc<dyn DistributedLock> {
    Arc::new(MySqlStore::new(config).expect("a valid configuration"))
}

/// The rows under the prefix of `config`, without the epoch record and its copy.
pub async fn stored(url: &str, config: &Config) -> usize {
    let mut connection = MySqlConnection::connect(url).await.expect("a connection");
    let count = |table: &str| {
        format!(
            "(SELECT COUNT(*) FROM {table} WHERE prefix = '{}' AND name < x'ff')",
            config.prefix()
        )
    };
    let sql = format!(
        "SET autocommit = 1; SELECT {} + {}",
        count("fencelock_claims"),
        count("fencelock_stamps")
    );
    let rows = run(&mut connection, &sql).await;
    connection.close().await.expect("a goodbye");
    rows[0].get_unchecked::<u32, _>(0) as usize
}
