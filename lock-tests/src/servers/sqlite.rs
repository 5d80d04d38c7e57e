//! A SQLite file in a directory of its own. It needs no container.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock, Locks};
use lock_sqlite::SqliteStore;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row, SqliteConnection};
use tempfile::TempDir;

use super::{Setup, scratch};
use crate::Harness;

/// A file that the first client creates.
pub struct Single {
    directory: TempDir,
}

/// A new directory with no file in it yet.
pub async fn single() -> Single {
    Single { directory: scratch() }
}

impl Single {
    /// The path of the database with `suffix` added, such as `-wal`.
    pub fn path(&self, suffix: &str) -> PathBuf {
        self.directory.path().join(format!("locks.db{suffix}"))
    }

    /// The URL with these options.
    pub fn url_with(&self, options: &str) -> String {
        format!("{}?{options}", self.url())
    }

    /// A connected client with these options.
    pub async fn client(&self, options: &str) -> Locks {
        fencelock::connect(self.url_with(options)).await.unwrap()
    }

    /// A backend with no keeper in front of it, so that nothing renews or sweeps unasked.
    pub fn backend(&self, options: &str) -> Arc<dyn DistributedLock> {
        self.open(self.url_with(options).parse().unwrap())
    }

    /// Runs statements as another program would, and gives the first column of their rows as text.
    pub async fn sql(&self, statements: &str) -> Vec<String> {
        let mut file = self.connection().await;
        let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut file).await.unwrap();
        file.close().await.unwrap();
        rows.iter().map(|row| row.get_unchecked(0)).collect()
    }

    /// A plain connection, as another program would make it.
    pub async fn connection(&self) -> SqliteConnection {
        let options = SqliteConnectOptions::new().filename(self.path("")).create_if_missing(true);
        options.connect().await.expect("the file opens")
    }

    /// Deletes the files with these suffixes.
    pub fn delete(&self, suffixes: &[&str]) {
        for suffix in suffixes {
            std::fs::remove_file(self.path(suffix)).expect("the file is there");
        }
    }

    /// Moves a valid lock file with no claims and no tokens into the place of the database.
    async fn replace(&self) {
        let other = single().await;
        let client = other.open(other.url().parse().unwrap());
        client.connect().await.unwrap();
        client.close().await;
        std::fs::rename(other.path(""), self.path("")).unwrap();
    }
}

#[async_trait]
impl Harness for Single {
    fn url(&self) -> String {
        format!("sqlite://{}", self.path("").display())
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        Arc::new(SqliteStore::new(config).unwrap())
    }

    async fn stored(&self, config: &Config) -> usize {
        const COUNT: &str = "SELECT (SELECT count(*) FROM claims WHERE prefix = ?1) \
            + (SELECT count(*) FROM stamps WHERE prefix = ?1)";
        let mut file = self.connection().await;
        let count = sqlx::query_scalar(COUNT).bind(config.prefix()).fetch_one(&mut file);
        let count: u32 = count.await.unwrap();
        file.close().await.unwrap();
        count as usize
    }
}

#[async_trait]
impl Setup for Single {
    fn faults(&self) -> Vec<&'static str> {
        vec![
            "delete the database",
            "delete the log",
            "delete the log's index",
            "delete all three files",
            "replace the database",
        ]
    }

    async fn strike(&self, fault: &str) {
        match fault {
            "delete the database" => self.delete(&[""]),
            "delete the log" => self.delete(&["-wal"]),
            "delete the log's index" => self.delete(&["-shm"]),
            // Once the database is gone, its clients delete the other two by themselves.
            "delete all three files" => self.delete(&["-shm", "-wal", ""]),
            "replace the database" => self.replace().await,
            _ => panic!("unknown fault {fault:?}"),
        }
    }
}
