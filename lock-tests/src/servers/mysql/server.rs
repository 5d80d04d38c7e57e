//! One MySQL or MariaDB server, and its administrator.

use sqlx::mysql::{MySqlConnectOptions, MySqlRow, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, MySqlConnection};

use crate::servers::{Certs, Container, Spec, free_port};

/// The password of every user but `root`.
pub const PASSWORD: &str = "hunter2-secret";

/// How the server's own tools log in, inside its container.
const LOGIN: &str = "--no-defaults --user=root --socket=/tmp/mysql.sock";

/// The servers' own time zone: far from UTC, and with daylight saving.
const ZONE: &str = "NZST-12NZDT,M9.5.0,M4.1.0/3";

/// Which server to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// MySQL 8.4.
    MySql,
    /// MariaDB.
    MariaDb,
}

impl Flavor {
    /// The first for MySQL, and the second for MariaDB.
    pub fn pick<T>(self, mysql: T, mariadb: T) -> T {
        if self == Self::MySql { mysql } else { mariadb }
    }
}

/// A server with the empty database `locks`, and the user `app` who has every right on it.
pub struct Server {
    /// Where it runs.
    pub container: Container,
    /// What it is.
    pub flavor: Flavor,
}

impl Server {
    /// Starts it with these further flags. It speaks TLS only if it has `certs`.
    pub async fn start(flavor: Flavor, flags: &[&str], certs: Option<&Certs>) -> Self {
        let port = free_port();
        let own = flavor
            .pick("--mysqlx=OFF --innodb-redo-log-capacity=32M", "--innodb-log-file-size=32M");
        let tls = match certs {
            Some(_) => {
                "--ssl-ca=/certs/ca.crt --ssl-cert=/certs/server.crt --ssl-key=/certs/server.key"
            }
            None => flavor.pick("--tls-version=", "--skip-ssl"),
        };
        let command = format!(
            "env TZ={ZONE} \
             mysqld --no-defaults --user=root --datadir=/data --bind-address=127.0.0.1 --port={port} \
             --socket=/tmp/mysql.sock --skip-performance-schema --max-connections=1000 \
             --max-connect-errors=1000000 --server-id={port} {own} {tls}"
        );
        let command = command.split_whitespace().chain(flags.iter().copied());
        let spec = Spec::new(flavor.pick("mysql", "mariadb"), port, command);
        let container = certs.into_iter().fold(spec, Spec::certs).start().await;
        let server = Self { container, flavor };
        server
            .sql(&format!(
                "CREATE DATABASE locks; CREATE USER app@localhost IDENTIFIED BY '{PASSWORD}'; \
                 GRANT ALL ON locks.* TO app@localhost"
            ))
            .await;
        server
    }

    /// The URL for `app`.
    pub fn url(&self) -> String {
        url("app", self.container.port(), "locks")
    }

    /// A connection as `root`, once the server answers.
    pub async fn admin(&self) -> MySqlConnection {
        let options = MySqlConnectOptions::new().host("127.0.0.1").port(self.container.port());
        let options = options.username("root").ssl_mode(MySqlSslMode::Disabled);
        let connect = || async { options.connect().await.ok() };
        let mut admin = self.container.eventually("root can log in", connect).await;
        run(
            &mut admin,
            "SET autocommit = 1, sql_mode = '', sql_safe_updates = 0, wait_timeout = 600",
        )
        .await;
        admin
    }

    /// Runs statements as `root`.
    pub async fn sql(&self, sql: &str) -> Vec<MySqlRow> {
        let mut admin = self.admin().await;
        let rows = run(&mut admin, sql).await;
        admin.close().await.expect("a goodbye");
        rows
    }

    /// Backs up a database with the server's own tool, in the way that the manual advises.
    pub async fn dump(&self, database: &str) {
        let program = self.flavor.pick("mysqldump", "mariadb-dump");
        let dump =
            format!("{program} {LOGIN} --single-transaction {database} >/tmp/{database}.sql");
        self.container.exec(["sh", "-c", &dump]).await;
    }

    /// Loads the last [`dump`](Self::dump) of a database over its tables.
    pub async fn restore(&self, database: &str) {
        // If the restore stalls, a running client adds a missing row first, and it must be repeated.
        let restore = format!("mysql {LOGIN} {database} </tmp/{database}.sql");
        self.container.exec(["sh", "-c", &[&*restore; 3].join(" || ")]).await;
    }

    /// Kills the server and starts it again.
    pub async fn restart(&self) {
        self.container.kill().await;
        self.container.start().await;
        self.sql("DO 0").await;
    }
}

/// The URL for a user of a server on this machine.
pub fn url(user: &str, port: u16, database: &str) -> String {
    format!("mysql://{user}:{PASSWORD}@127.0.0.1:{port}/{database}")
}

/// Runs statements that must succeed.
pub async fn run(connection: &mut MySqlConnection, sql: &str) -> Vec<MySqlRow> {
    let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await;
    rows.unwrap_or_else(|error| panic!("{sql:.200}: {error}"))
}
