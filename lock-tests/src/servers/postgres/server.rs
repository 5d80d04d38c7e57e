//! One PostgreSQL server and its administrator, and PgBouncer in front of one.

use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection};

use crate::servers::{Certs, Container, Spec, free_port};

/// The password of every user but `postgres`.
pub const PASSWORD: &str = "hunter2-secret";

/// `least` needs a client certificate too.
const LOGINS: &str = "host all postgres all trust
host replication postgres all trust
local all postgres trust
hostssl all least all md5 clientcert=verify-ca
host all least all reject
local all all md5
host all all all md5
";

/// A server that finds the file `/follow` becomes a replica of the one whose port is in it.
const START: &str = r#"
    [ ! -d /certs ] || { chown -R postgres /certs; chmod 600 /certs/*; }
    if [ -s /follow ]; then
        rm -rf /data/cluster
        setpriv --reuid postgres pg_basebackup --no-sync --checkpoint=fast --write-recovery-conf \
            --host=127.0.0.1 --port="$(cat /follow)" --username=postgres --pgdata=/data/cluster
        rm /follow
    fi
    exec setpriv --reuid postgres postgres -D /data/cluster "$@""#;

/// A server with the empty database `locks`, which the user `app` owns.
pub struct Server {
    /// Where it runs.
    pub container: Container,
}

impl Server {
    /// Starts this major version, 15 or 18, with further settings such as `fsync=off`. It speaks TLS
    /// only if it has `certs`.
    pub async fn start(version: u32, settings: &[&str], certs: Option<&Certs>) -> Self {
        let tls = [
            "ssl=on",
            "ssl_ca_file=/certs/ca.crt",
            "ssl_cert_file=/certs/server.crt",
            "ssl_key_file=/certs/server.key",
        ];
        let spec = spec(version, &[settings, if certs.is_some() { &tls } else { &[] }].concat());
        let server = Self { container: certs.into_iter().fold(spec, Spec::certs).start().await };
        // In a build without optimisation, a SCRAM login takes a client a tenth of a second.
        server
            .sql_in(
                "postgres",
                &format!("SET password_encryption = md5; CREATE USER app PASSWORD '{PASSWORD}'"),
            )
            .await;
        server.sql_in("postgres", "CREATE DATABASE locks OWNER app").await;
        server
    }

    /// Starts a replica of this server.
    pub(super) async fn replica(&self, version: u32, settings: &[&str]) -> Self {
        let spec = spec(version, settings).file("/follow", self.container.port().to_string());
        Self { container: spec.start().await }
    }

    /// The URL for `app`.
    pub fn url(&self) -> String {
        url("app", self.container.port(), "locks")
    }

    /// A connection as the superuser, once the server answers.
    pub async fn admin(&self, database: &str) -> PgConnection {
        let options = PgConnectOptions::new().host("127.0.0.1").port(self.container.port());
        let options = options.username("postgres").database(database).ssl_mode(PgSslMode::Disable);
        self.container
            .eventually("postgres can log in", || async { options.connect().await.ok() })
            .await
    }

    /// Runs statements in `locks`, as the superuser.
    pub async fn sql(&self, sql: &str) -> Vec<PgRow> {
        self.sql_in("locks", sql).await
    }

    /// Runs statements in a database, as the superuser.
    pub async fn sql_in(&self, database: &str, sql: &str) -> Vec<PgRow> {
        let mut admin = self.admin(database).await;
        let rows = run(&mut admin, sql).await;
        admin.close().await.expect("a goodbye");
        rows
    }

    /// Changes a setting of the running server. Its sessions see that a moment later.
    pub async fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'")).await;
        self.sql("SELECT pg_reload_conf()").await;
        let is_set = format!("SELECT WHERE current_setting('{name}') = '{value}'");
        self.container
            .eventually("the setting holds", || async { self.sql(&is_set).await.pop() })
            .await;
    }

    /// Backs up a database with `pg_dump`.
    pub async fn dump(&self, database: &str) {
        self.tool(&format!("pg_dump --clean --if-exists --file=/tmp/{database}.sql {database}"))
            .await;
    }

    /// Loads the last [`dump`](Self::dump) of a database over its tables, and panics at any error.
    pub async fn restore(&self, database: &str) {
        self.tool(&format!(
            "psql --quiet --set=ON_ERROR_STOP=1 --file=/tmp/{database}.sql {database}"
        ))
        .await;
    }

    /// Runs a shell command that has the superuser's login in its environment.
    pub async fn tool(&self, command: &str) -> String {
        let login =
            format!("export PGHOST=127.0.0.1 PGPORT={} PGUSER=postgres", self.container.port());
        self.container.exec(["sh", "-c", &format!("{login}; {command}")]).await
    }

    /// Kills the server and starts it again.
    pub async fn restart(&self) {
        self.container.kill().await;
        self.container.start().await;
        self.sql("").await;
    }

    /// Starts PgBouncer in transaction mode, with its other settings at their defaults but for
    /// `max_client_conn`. It has the server's databases, and the user `app`.
    pub async fn pooler(&self) -> Container {
        let (port, server) = (free_port(), self.container.port());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             pool_mode = transaction\nauth_type = md5\nauth_file = /users.txt\nmax_client_conn = 500\n"
        );
        Spec::new("pgbouncer", port, ["pgbouncer", "--user=postgres", "/pgbouncer.ini"])
            .file("/pgbouncer.ini", settings)
            .file("/users.txt", format!("\"app\" \"{PASSWORD}\"\n"))
            .start()
            .await
    }
}

fn spec(version: u32, settings: &[&str]) -> Spec {
    let port = free_port();
    let own = format!(
        "port={port} listen_addresses=127.0.0.1 unix_socket_directories=/tmp hba_file=/logins \
         max_connections=300 recovery_init_sync_method=syncfs"
    );
    let flags =
        own.split(' ').chain(settings.iter().copied()).map(|setting| format!("--{setting}"));
    let command = ["sh", "-ec", START, "sh"].map(String::from).into_iter().chain(flags);
    Spec::new(&format!("postgres{version}"), port, command).file("/logins", LOGINS)
}

/// The URL for a user of a server on this machine.
pub fn url(user: &str, port: u16, database: &str) -> String {
    format!("postgres://{user}:{PASSWORD}@127.0.0.1:{port}/{database}")
}

/// Runs statements that must succeed.
pub async fn run(connection: &mut PgConnection, sql: &str) -> Vec<PgRow> {
    let rows = connection.fetch_all(AssertSqlSafe(sql)).await;
    rows.unwrap_or_else(|error| panic!("{sql:.200}: {error}"))
}
