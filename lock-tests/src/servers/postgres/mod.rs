//! PostgreSQL set-ups.

mod replicated;
mod server;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock};
use lock_postgres::{DDL, PostgresStore};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Row};
use tokio::time::sleep;

pub use self::replicated::{Replicated, replicated, replicated_with};
pub use self::server::{PASSWORD, Server, run, url};
use super::{Certs, Container, Setup, matrix};
use crate::Harness;

/// Defaults that no client should notice.
const ODD_SETTINGS: &[&str] = &[
    "default_transaction_isolation=serializable",
    "standard_conforming_strings=off",
    "bytea_output=escape",
    "timezone=Pacific/Chatham",
    "array_nulls=off",
    "transform_null_equals=on",
    "plan_cache_mode=force_custom_plan",
];

/// The fewest rights, as the manual has them.
pub const GRANTS: &str = "GRANT SELECT, INSERT, UPDATE, DELETE ON fencelock_claims, fencelock_stamps, fencelock_epochs, fencelock_marker TO app;
GRANT SELECT, UPDATE ON SEQUENCE fencelock_tokens TO app;";

/// One server, or else an address that somebody else runs.
pub struct Single {
    url: String,
    server: Option<Server>,
    _pooler: Option<Container>,
    _certs: Option<Certs>,
}

/// The major version to test on: 15, or 18 in the matrix.
pub fn version() -> u32 {
    if matrix() { 18 } else { 15 }
}

/// A server with its default settings.
pub async fn single() -> Single {
    let server = Server::start(version(), &[], None).await;
    let url = server.url();
    Single { server: Some(server), ..Single::existing(url) }
}

/// The same, behind PgBouncer in transaction mode.
pub async fn pooled() -> Single {
    let single = single().await;
    let pooler = single.server().pooler().await;
    Single { url: url("app", pooler.port(), "locks"), _pooler: Some(pooler), ..single }
}

/// TLS with client certificates, a user with the fewest rights in a schema of its own, and odd
/// settings: on 18, or on 15 in the matrix.
pub async fn secured() -> Single {
    let certs = Certs::generate();
    let server = Server::start(if matrix() { 15 } else { 18 }, ODD_SETTINGS, Some(&certs)).await;
    let user = format!("SET password_encryption = md5; CREATE USER least PASSWORD '{PASSWORD}'");
    let schema = "CREATE SCHEMA ops; GRANT USAGE ON SCHEMA ops TO least; SET search_path = ops";
    server.sql(&format!("{user}; {schema}; {DDL} {}", GRANTS.replace("app", "least"))).await;
    let [ca, cert, key] =
        ["ca.crt", "client.crt", "client.key"].map(|file| certs.path(file).display().to_string());
    let url = url("least", server.container.port(), "locks");
    let url = format!(
        "{url}?sslmode=verify-full&sslrootcert={ca}&sslcert={cert}&sslkey={key}&options=-csearch_path%3Dops"
    );
    Single { server: Some(server), _certs: Some(certs), ..Single::existing(url) }
}

impl Single {
    /// A server that is already running. It has no faults.
    pub fn existing(url: String) -> Self {
        Self { url, server: None, _pooler: None, _certs: None }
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

const FAULTS: [&str; 5] = ["restart", "freeze", "read-only", "truncate", "restore a dump"];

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
            server.set("default_transaction_read_only", "on").await;
            sleep(outage).await;
            server.set("default_transaction_read_only", "off").await;
        }
        "truncate" => drop(server.sql("TRUNCATE fencelock_claims").await),
        "restore a dump" => {
            server.dump("locks").await;
            sleep(outage).await;
            server.restore("locks").await;
        }
        _ => panic!("no such fault: {fault}"),
    }
}

fn open(config: Config) -> Arc<dyn DistributedLock> {
    Arc::new(PostgresStore::new(config).expect("a valid configuration"))
}

/// The claims and stamps under the prefix of `config`.
pub async fn stored(url: &str, config: &Config) -> usize {
    let options: PgConnectOptions = url.parse().expect("a URL");
    let mut connection = options.extra_float_digits(None).connect().await.expect("a connection");
    let [claims, stamps] = ["claims", "stamps"].map(|table| {
        format!("(SELECT count(*) FROM fencelock_{table} WHERE prefix = '{}')", config.prefix())
    });
    let rows = run(&mut connection, &format!("SELECT {claims} + {stamps}")).await;
    connection.close().await.expect("a goodbye");
    rows[0].get::<i64, _>(0) as usize
}
