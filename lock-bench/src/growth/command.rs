//! What it costs to run a command under a lock.

use std::time::Instant;

use anyhow::Result;
use tokio::process::Command;

use super::print_row;
use crate::figures::{median, number};
use crate::servers::{Server, Store};
use crate::{fresh_name, programs};

const RUNS: usize = 100;

/// On Redis, it takes turns with `redis-cli ping`.
pub(super) async fn time(server: &Server) -> Result<()> {
    let (mut run, mut ping) = (programs::fencelock(&server.url)?, Command::new("redis-cli"));
    run.args(["run", &fresh_name(), "true"]);
    ping.args(["-u", &server.url, "ping"]);
    let (mut runs, mut pings) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        runs.push(milliseconds(&mut run).await?);
        if server.store == Store::Redis {
            pings.push(milliseconds(&mut ping).await?);
        }
    }
    let (run, ping) = (median(&runs), median(&pings));
    if pings.is_empty() {
        print_row(server.store, "ms for `fencelock run NAME true`", run, None);
    } else {
        let times = [run, ping].map(number).join(" / ");
        let figure = format!("`fencelock run NAME true` over `redis-cli ping` ({times} ms)");
        print_row(server.store, &figure, run / ping, 2.0);
    }
    Ok(())
}

async fn milliseconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    programs::succeed(command).await?;
    Ok(1e3 * start.elapsed().as_secs_f64())
}
