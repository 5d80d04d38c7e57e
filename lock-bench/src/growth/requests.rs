//! How many requests a server has had.

use anyhow::{Context, Result, bail};
use fencelock::Config;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::relay::Relay;
use crate::servers::{Server, Store};

/// Redis and ZooKeeper take many requests in one round trip, so there it is the server's own count,
/// and nothing else may use the server.
pub(super) async fn served(server: &Server, relay: &Relay) -> Result<f64> {
    let url = server.url.as_str();
    match server.store {
        // The total of commands includes those that scripts make. These are the ones sent.
        Store::Redis => {
            let mut redis = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
            let info: redis::InfoDict =
                redis::cmd("INFO").arg("commandstats").query_async(&mut redis).await?;
            let calls = |command: &str| {
                let line: String = info.get(&format!("cmdstat_{command}"))?;
                line.strip_prefix("calls=")?.split(',').next()?.parse::<f64>().ok()
            };
            Ok(["eval", "evalsha", "ping", "subscribe"].into_iter().filter_map(calls).sum())
        }
        // The server counts statements, of which a request may have many. Each awaits its reply.
        Store::MySql | Store::Postgres => Ok(relay.round_trips().into()),
        Store::Sqlite => bail!("a file gets no requests"),
        Store::ZooKeeper => {
            let config: Config = url.parse()?;
            let host = config.hosts().first().context("the URL has no host")?.to_string();
            let (mut stream, mut reply) = (TcpStream::connect(host).await?, String::new());
            stream.write_all(b"srvr").await?;
            stream.read_to_string(&mut reply).await?;
            let received = reply.lines().find_map(|line| line.strip_prefix("Received: "));
            Ok(received.context("ZooKeeper does not answer srvr")?.parse()?)
        }
    }
}
