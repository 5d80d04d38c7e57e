//! The servers of each store, with the durability that they ship with.

use std::any::Any;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use fencelock::{Config, Error};
use futures_util::future::{join_all, try_join_all};
use lock_tests::Harness;
use lock_tests::servers::{Spec, eventually, free_port, mysql, postgres, redis, sqlite};

use crate::chosen;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Store {
    Redis,
    MySql,
    Postgres,
    Sqlite,
    ZooKeeper,
}

impl Store {
    pub(crate) fn of(url: &str) -> Result<Self> {
        let config: Config = url.parse()?;
        Ok(match config.scheme().split('+').next().unwrap_or_default() {
            "redis" | "rediss" | "valkey" | "valkeys" => Self::Redis,
            "mysql" | "mariadb" => Self::MySql,
            "postgres" | "postgresql" => Self::Postgres,
            "sqlite" => Self::Sqlite,
            "zookeeper" | "zk" => Self::ZooKeeper,
            other => bail!(
                "cannot time {other}://; use redis://, mysql://, postgres://, sqlite:// or zookeeper://"
            ),
        })
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redis => "Redis",
            Self::MySql => "MySQL",
            Self::Postgres => "PostgreSQL",
            Self::Sqlite => "SQLite",
            Self::ZooKeeper => "ZooKeeper",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Setup {
    /// One server
    Single,
    /// Redis with two replicas under Sentinel, MySQL or PostgreSQL with a replica, or an ensemble of three
    Replicated,
    /// Redis Cluster, with three primaries and a replica of each
    Cluster,
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Only these stores
    #[arg(short, long, value_delimiter = ',')]
    store: Vec<Store>,
    /// Use this running server and start none; give it once for each store
    #[arg(long, conflicts_with = "store")]
    url: Vec<String>,
}

pub(crate) struct Server {
    pub store: Store,
    pub setup: Setup,
    pub url: String,
    /// They are removed on drop, as the directory of a SQLite file is. A server from `--url` has none.
    containers: Option<Box<dyn Any>>,
}

impl Server {
    /// A new JVM takes seconds to compile its hot paths.
    pub(crate) fn is_cold(&self) -> bool {
        self.store == Store::ZooKeeper && self.containers.is_some()
    }
}

impl Options {
    /// One server for each store, once each grants locks.
    pub(crate) async fn start(&self) -> Result<Vec<Server>> {
        self.start_as(&[Setup::Single]).await
    }

    /// Those of the set-ups that each store has, by store. A URL stands for the first set-up.
    pub(crate) async fn start_as(&self, setups: &[Setup]) -> Result<Vec<Server>> {
        let mut servers: Vec<Server> = Vec::new();
        for url in &self.url {
            let (store, setup) = (Store::of(url)?, setups.first().copied().context("no set-up")?);
            ensure!(servers.iter().all(|server| server.store != store), "two URLs name {store}");
            servers.push(Server { store, setup, url: url.clone(), containers: None });
        }
        if servers.is_empty() {
            eprintln!("Starting the servers, and waiting out their first lease");
            let setups = chosen(setups);
            let each = |store| setups.iter().map(move |&setup| start(store, setup));
            let started = join_all(chosen(&self.store).into_iter().flat_map(each)).await;
            servers.extend(started.into_iter().flatten());
            ensure!(!servers.is_empty(), "only Redis has a cluster, and SQLite has no replicas");
        }
        try_join_all(servers.iter().map(async |server| {
            let locks = fencelock::connect(server.url.as_str()).await;
            anyhow::Ok(
                locks.with_context(|| format!("cannot use {}", server.store))?.close().await?,
            )
        }))
        .await?;
        Ok(servers)
    }
}

async fn start(store: Store, setup: Setup) -> Option<Server> {
    let (url, containers): (String, Box<dyn Any>) = match (store, setup) {
        (Store::Redis, Setup::Single) => {
            let port = free_port();
            let command = ["redis-server", "--bind", "127.0.0.1", "--port", &port.to_string()];
            let container = Spec::new("redis7", port, command).start().await;
            (format!("redis://127.0.0.1:{port}"), Box::new(container))
        }
        (Store::Redis, Setup::Replicated) => {
            let sentinels = redis::replicated().await;
            (sentinels.url(), Box::new(sentinels))
        }
        (Store::Redis, Setup::Cluster) => {
            let cluster = redis::cluster().await;
            (cluster.url(), Box::new(cluster))
        }
        (Store::MySql, Setup::Single) => {
            // The tests leave every commit synced, but shrink the redo log from this default.
            let flags = ["--innodb-redo-log-capacity=100M"];
            let server = mysql::Server::start(mysql::Flavor::MySql, &flags, None).await;
            (server.url(), Box::new(server))
        }
        (Store::MySql, Setup::Replicated) => {
            // The pair's own URL leads through a proxy.
            let pair = mysql::Replicated::start(mysql::Flavor::MySql).await;
            (pair.primary().url(), Box::new(pair))
        }
        (Store::Postgres, Setup::Single) => {
            let server = postgres::Server::start(15, &[], None).await;
            (server.url(), Box::new(server))
        }
        (Store::Postgres, Setup::Replicated) => {
            let pair = postgres::replicated_with(&["fsync=on"]).await;
            (pair.primary().url(), Box::new(pair))
        }
        (Store::Sqlite, Setup::Single) => {
            let file = sqlite::single().await;
            (file.url(), Box::new(file))
        }
        (Store::ZooKeeper, Setup::Single) => zookeeper(1).await,
        (Store::ZooKeeper, Setup::Replicated) => zookeeper(3).await,
        (_, Setup::Cluster) | (Store::Sqlite, Setup::Replicated) => return None,
    };
    let answers = || async {
        let ready = fencelock::connect(url.as_str()).await;
        (!matches!(ready, Err(Error::Unavailable { .. }))).then_some(())
    };
    eventually(&format!("{store} answers"), answers).await;
    Some(Server { store, setup, url, containers: Some(containers) })
}

/// With the times of zoo_sample.cfg and the heap of zkServer.sh. The tests shorten the tick, hold
/// back the JIT compiler, and put proxies between the members.
async fn zookeeper(members: u8) -> (String, Box<dyn Any>) {
    let member = |id| format!("server.{id}=127.0.0.1:{}:{}\n", free_port(), free_port());
    let ensemble: String = (1..=members).filter(|_| members > 1).map(member).collect();
    let start = |id: u8| {
        let port = free_port();
        let settings = format!(
            "tickTime=2000\ninitLimit=10\nsyncLimit=5\ndataDir=/data\nclientPort={port}\n\
             clientPortAddress=127.0.0.1\nadmin.enableServer=false\n{ensemble}"
        );
        // The port in the command is only for finding the process by.
        let command = format!(
            "java -Xmx1000m -Dport={port} -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
             org.apache.zookeeper.server.quorum.QuorumPeerMain /conf/zoo.cfg"
        );
        let spec = Spec::new("zookeeper", port, command.split_whitespace());
        spec.file("/conf/zoo.cfg", settings).file("/data/myid", id.to_string()).start()
    };
    let containers = join_all((1..=members).map(start)).await;
    let hosts: Vec<_> = containers.iter().map(|one| format!("127.0.0.1:{}", one.port())).collect();
    (format!("zookeeper://{}", hosts.join(",")), Box::new(containers))
}

#[derive(Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    servers: Options,
    /// Which set-ups of each store
    #[arg(long, value_delimiter = ',', default_value = "single")]
    setup: Vec<Setup>,
}

pub(crate) async fn serve(options: Serve) -> Result<()> {
    let servers = options.servers.start_as(&options.setup).await?;
    servers.iter().for_each(|server| println!("{}", server.url));
    Ok(tokio::signal::ctrl_c().await?)
}
