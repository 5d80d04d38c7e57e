//! A database for one test, and calls to the backend with no keeper in between.

use std::sync::Arc;

use lock_core::store::{Claim, ClaimId, Op, State, StoreError};
use lock_core::{DistributedLock, Mode, Token};
use lock_postgres::PostgresStore;
use lock_tests::servers::postgres::{PASSWORD, Server, url, version};
use lock_tests::servers::{Certs, Container, Shared, eventually};
use sqlx::{PgConnection, Row};

/// No lease ends during the test, so nothing is owed to a renewal or an expiry.
pub const STEADY: &str = "lease=1h&max_lease=1h";

/// A server that also speaks TLS, and a pooler in front of it.
pub struct Servers {
    pub server: Server,
    pub pooler: Container,
    pub certs: Certs,
}

static SERVERS: Shared<Servers> = Shared::new(|| {
    Box::pin(async {
        let certs = Certs::generate();
        let server = Server::start(version(), &["fsync=off"], Some(&certs)).await;
        Servers { pooler: server.pooler().await, server, certs }
    })
});

/// An empty database of the user `app`, on servers that other tests share.
pub struct Database {
    pub on: Arc<Servers>,
    pub name: String,
    /// Keeps the test from running beside a `load_` case.
    _turn: Box<dyn Send + Sync>,
}

impl Database {
    pub async fn new() -> Self {
        let _turn = Box::new(lock_tests::suite::turn("database").await);
        let (on, name) = (SERVERS.get().await, format!("d{}", fastrand::u32(..)));
        on.server.sql(&format!("CREATE DATABASE {name} OWNER app")).await;
        Self { on, name, _turn }
    }

    pub fn port(&self) -> u16 {
        self.on.server.container.port()
    }

    pub fn url(&self) -> String {
        url("app", self.port(), &self.name)
    }

    pub fn pooled_url(&self) -> String {
        url("app", self.on.pooler.port(), &self.name)
    }

    /// The name and the URL of a new user with no rights, who logs in with SCRAM.
    pub async fn stranger(&self) -> (String, String) {
        let user = format!("u{}", fastrand::u32(..));
        self.sql(&format!("CREATE USER {user} PASSWORD '{PASSWORD}'")).await;
        (user.clone(), url(&user, self.port(), &self.name))
    }

    pub async fn admin(&self) -> PgConnection {
        self.on.server.admin(&self.name).await
    }

    pub async fn sql(&self, sql: &str) {
        self.on.server.sql_in(&self.name, sql).await;
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.on.server.sql_in(&self.name, sql).await[0].get(0)
    }

    /// Waits until an SQL condition is true.
    pub async fn until(&self, condition: &str) {
        let sql = format!("SELECT WHERE {condition}");
        eventually(condition, || async { self.on.server.sql_in(&self.name, &sql).await.pop() })
            .await;
    }
}

/// A condition on the number of this database's sessions of fencelock that meet `filter`.
pub fn sessions(filter: &str, count: &str) -> String {
    format!(
        "(SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
         AND application_name = 'fencelock' AND {filter}) {count}"
    )
}

pub fn open(url: &str, options: &str) -> PostgresStore {
    let joint = if url.contains('?') { '&' } else { '?' };
    PostgresStore::new(format!("{url}{joint}{options}").parse().unwrap()).unwrap()
}

/// A client of a store that must not be paused.
pub async fn connect(url: &str, options: &str) -> PostgresStore {
    let store = open(url, options);
    store.connect().await.unwrap();
    store
}

pub fn claim(name: &str) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode: Mode::Exclusive }
}

/// Sends one operation, and again while the store is unavailable, as the keeper would.
pub async fn ask(store: &PostgresStore, op: Op) -> Result<State, StoreError> {
    let ops = [op];
    let probe = || async {
        Some(store.apply(&ops).await.remove(0))
            .filter(|it| !matches!(it, Err(StoreError::Unavailable(_))))
    };
    eventually("the store answers", probe).await
}

/// Takes a free name.
pub async fn hold(store: &PostgresStore, name: &str) -> (Claim, Token) {
    let claim = claim(name);
    match ask(store, Op::Try(claim.clone())).await {
        Ok(State::Held { token, .. }) => (claim, token),
        other => panic!("{name}: {other:?}"),
    }
}

/// Whether another client holds the name.
pub async fn is_busy(store: &PostgresStore, name: &str) -> bool {
    ask(store, Op::Try(claim(name))).await == Ok(State::Busy)
}

/// Asserts that the error is of this kind, has these words, and shows no password.
#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(result: Result<T, StoreError>, kind: &str, words: &str) {
    let shown = format!("{:?}", result.unwrap_err());
    assert!(
        shown.starts_with(kind) && shown.contains(words) && !shown.contains("hunter2"),
        "{shown}"
    );
}
