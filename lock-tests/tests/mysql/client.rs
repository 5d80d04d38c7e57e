//! A database for one test, and a client that speaks to the backend with no keeper in between.

use std::ops::Deref;
use std::sync::Arc;

use lock_core::store::{Claim, ClaimId, Op, State, StoreError};
use lock_core::{DistributedLock, Locks, Mode, Token};
use lock_mysql::MySqlStore;
use lock_tests::servers::mysql::{Flavor, Server, run, url};
use lock_tests::servers::{Shared, eventually};
use sqlx::{MySqlConnection, Row};

/// No lease ends during the test, and there is no pause to wait for.
pub const STEADY: &str = "lease=1h&max_lease=1h&safety=relaxed";
pub const BRIEF: &str = "lease=2s&max_lease=2s";
/// Long enough for a slow machine to look at the pause, and short enough to wait for.
pub const PAUSE: &str = "lease=10s&max_lease=10s";

static MYSQL: Shared<Server> = Shared::new(|| Box::pin(Server::start(Flavor::MySql, &[], None)));
static MARIADB: Shared<Server> =
    Shared::new(|| Box::pin(Server::start(Flavor::MariaDb, &[], None)));

/// An empty database on a server that other tests share.
pub struct Database {
    pub server: Arc<Server>,
    pub name: String,
}

impl Database {
    pub async fn new(flavor: Flavor) -> Self {
        let server = flavor.pick(&MYSQL, &MARIADB).get().await;
        let name = format!("d{}", fastrand::u32(..));
        server
            .sql(&format!("CREATE DATABASE {name}; GRANT ALL ON {name}.* TO app@localhost"))
            .await;
        Self { server, name }
    }

    pub fn url(&self) -> String {
        url("app", self.server.container.port(), &self.name)
    }

    pub async fn client(&self, options: &str) -> Client {
        Client::connect(&self.url(), options).await
    }

    pub async fn admin(&self) -> MySqlConnection {
        let mut admin = self.server.admin().await;
        run(&mut admin, &format!("USE {}", self.name)).await;
        admin
    }

    pub async fn sql(&self, sql: &str) {
        run(&mut self.admin().await, sql).await;
    }

    /// The ids of a user's connections to this database.
    pub async fn connections(&self, user: &str) -> Vec<u64> {
        let sql = format!(
            "SELECT id FROM information_schema.processlist WHERE db = '{}' AND user = '{user}'",
            self.name
        );
        self.server.sql(&sql).await.iter().map(|row| row.get_unchecked(0)).collect()
    }

    pub async fn kill_connections(&self, user: &str) {
        let ids = self.connections(user).await;
        assert!(!ids.is_empty());
        for id in ids {
            self.sql(&format!("KILL {id}")).await;
        }
        let are_gone = || async { self.connections(user).await.is_empty().then_some(()) };
        eventually("the connections are gone", are_gone).await;
    }

    pub async fn number(&self, sql: &str) -> i64 {
        run(&mut self.admin().await, sql).await[0].get_unchecked(0)
    }
}

pub struct Client(MySqlStore);

impl Client {
    /// The client with a keeper in front of it, as an application has it.
    pub fn into_locks(self) -> Locks {
        Locks::new(self.0)
    }

    pub fn new(url: &str, options: &str) -> Self {
        let joint = if url.contains('?') { '&' } else { '?' };
        Self(MySqlStore::new(format!("{url}{joint}{options}").parse().unwrap()).unwrap())
    }

    /// A client of a store that is past any pause.
    pub async fn connect(url: &str, options: &str) -> Self {
        let client = Self::new(url, options);
        eventually("the store grants", || async { settled(client.0.connect().await, false) })
            .await
            .unwrap();
        client
    }

    /// Sends it again while the store is unavailable, as the keeper would.
    pub async fn ask(&self, op: Op) -> Result<State, StoreError> {
        let ops = [op];
        eventually("the store answers", || async {
            settled(self.apply(&ops).await.remove(0), true)
        })
        .await
    }

    pub async fn extend(&self, claim: &Claim) -> Result<State, StoreError> {
        let claims = std::slice::from_ref(claim);
        eventually("the store answers", || async {
            settled(self.renew(claims).await.remove(0), true)
        })
        .await
    }

    /// Takes a free name.
    pub async fn hold(&self, name: &str) -> (Claim, Token) {
        let claim = claim(name);
        match self.ask(Op::Try(claim.clone())).await {
            Ok(State::Held { token, .. }) => (claim, token),
            other => panic!("{name}: {other:?}"),
        }
    }

    /// Queues for a name that is held.
    pub async fn wait(&self, name: &str) -> Claim {
        let claim = claim(name);
        let state = self.ask(Op::Join(claim.clone())).await;
        assert!(matches!(state, Ok(State::Polling { .. })), "{name}: {state:?}");
        claim
    }

    /// Tries until the name is granted.
    pub async fn hold_eventually(&self, name: &str) -> Token {
        let op = Op::Try(claim(name));
        let probe = || async {
            let Ok(State::Held { token, .. }) = self.ask(op.clone()).await else { return None };
            Some(token)
        };
        eventually("the name is granted", probe).await
    }
}

impl Deref for Client {
    type Target = MySqlStore;

    fn deref(&self) -> &MySqlStore {
        &self.0
    }
}

fn settled<T>(result: Result<T, StoreError>, takes_pause: bool) -> Option<Result<T, StoreError>> {
    match result {
        Err(StoreError::Unavailable(cause)) => {
            eprintln!("unavailable: {cause}");
            None
        }
        Err(StoreError::Paused(_)) if !takes_pause => None,
        result => Some(result),
    }
}

pub fn claim(name: &str) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode: Mode::Exclusive }
}

pub fn is_held(state: &Result<State, StoreError>) -> bool {
    matches!(state, Ok(State::Held { .. }))
}

pub fn is_paused<T>(result: &Result<T, StoreError>) -> bool {
    matches!(result, Err(StoreError::Paused(_)))
}
