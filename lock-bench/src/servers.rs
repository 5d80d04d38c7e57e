//! One server for each store, with the durability that it ships with.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use fencelock::{Config, Error};
use futures_util::future::{join_all, try_join_all};
use lock_tests::servers::{Container, Spec, free_port, mysql};

use crate::chosen;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Store {
    Redis,
    MySql,
    ZooKeeper,
}

impl Store {
    fn of(url: &str) -> Result<Self> {
        Ok(match url.parse::<Config>()?.scheme() {
            "redis" | "rediss" | "valkey" | "valkeys" => Self::Redis,
            "mysql" | "mariadb" => Self::MySql,
            "zookeeper" | "zk" => Self::ZooKeeper,
            other => bail!("cannot time {other}://; use redis://, mysql:// or zookeeper://"),
        })
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redis => "Redis",
            Self::MySql => "MySQL",
            Self::ZooKeeper => "ZooKeeper",
        })
    }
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
    pub url: String,
    container: Option<Container>,
}

impl Server {
    /// Whether this process started it.
    pub(crate) fn is_new(&self) -> bool {
        self.container.is_some()
    }
}

impl Options {
    /// The servers, once each grants locks.
    pub(crate) async fn start(&self) -> Result<Vec<Server>> {
        let mut servers: Vec<Server> = Vec::new();
        for url in &self.url {
            let store = Store::of(url)?;
            ensure!(servers.iter().all(|server| server.store != store), "two URLs name {store}");
            servers.push(Server { store, url: url.clone(), container: None });
        }
        if servers.is_empty() {
            eprintln!("Starting the servers, and waiting out their first lease");
            servers = join_all(chosen(&self.store).into_iter().map(start)).await;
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

async fn start(store: Store) -> Server {
    let port = free_port();
    let (url, container) = match store {
        Store::Redis => {
            let command = ["redis-server", "--bind", "127.0.0.1", "--port", &port.to_string()];
            (format!("redis://127.0.0.1:{port}"), Spec::new("redis7", port, command).start().await)
        }
        Store::MySql => {
            // The tests leave every commit synced, but shrink the redo log from this default.
            let flags = ["--innodb-redo-log-capacity=100M"];
            let server = mysql::Server::start(mysql::Flavor::MySql, &flags, None).await;
            (server.url(), server.container)
        }
        Store::ZooKeeper => {
            // The tick of zoo_sample.cfg and the heap of zkServer.sh. The tests shorten the tick,
            // and hold back the JIT compiler.
            let settings = format!(
                "tickTime=2000\ndataDir=/data\nclientPort={port}\n\
                 clientPortAddress=127.0.0.1\nadmin.enableServer=false\n"
            );
            let command = "java -Xmx1000m -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
                org.apache.zookeeper.server.quorum.QuorumPeerMain /conf/zoo.cfg";
            let spec = Spec::new("zookeeper", port, command.split_whitespace());
            let container = spec.file("/conf/zoo.cfg", settings).start().await;
            (format!("zookeeper://127.0.0.1:{port}"), container)
        }
    };
    let answers = || async {
        let ready = fencelock::connect(url.as_str()).await;
        (!matches!(ready, Err(Error::Unavailable { .. }))).then_some(())
    };
    container.eventually("the server answers", answers).await;
    Server { store, url, container: Some(container) }
}

pub(crate) async fn serve(options: Options) -> Result<()> {
    let servers = options.start().await?;
    servers.iter().for_each(|server| println!("{}", server.url));
    Ok(tokio::signal::ctrl_c().await?)
}
