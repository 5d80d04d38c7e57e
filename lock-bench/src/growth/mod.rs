//! What many held locks and many waiters cost.

pub(crate) mod held;
mod requests;
mod waiters;

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use fencelock::{Guard, Locks};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::figures::{count, duration, number, print_head, verdict};
use crate::servers::{self, Store};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    servers: servers::Options,
    /// How many locks one client holds; ZooKeeper gets at most 5,000
    #[arg(long, default_value = "100000", value_parser = clap::value_parser!(u32).range(1..))]
    locks: u32,
    /// How long it holds them; the default is ten leases
    #[arg(long, default_value = "100s", value_parser = duration)]
    hold: Duration,
    /// How many waiters the long queue has
    #[arg(long, default_value = "10000", value_parser = clap::value_parser!(u32).range(1..))]
    waiters: u32,
    /// How long each queue is timed for
    #[arg(short, long, default_value = "1s", value_parser = duration)]
    length: Duration,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let servers = options.servers.start().await?;
    print_head(["store", "figure", "measured", "target", "result"]);

    for server in &servers {
        eprintln!("{}: timing a short queue and a long one", server.store);
        let short = waiters::time_per_grant(&server.url, 100, options.length).await?;
        let long = waiters::time_per_grant(&server.url, options.waiters, options.length).await?;
        let (waiters, times) = (count(options.waiters as usize), [long, short].map(number));
        let figure =
            format!("time per grant, {waiters} waiters over 100 ({} µs)", times.join(" / "));
        print_row(server.store, &figure, long / short, 2.0);
    }

    eprintln!("Counting the requests of idle waiters");
    let idle = servers.iter().map(|server| waiters::request_rate(server, options.hold));
    for (server, rate) in servers.iter().zip(try_join_all(idle).await?) {
        print_row(server.store, "requests/s of 1,000 waiters and their holders", rate, 50.0);
    }

    // They start one after another and hold side by side, so they also list one after another.
    let mut holders = Vec::new();
    for server in &servers {
        let most = if server.store == Store::ZooKeeper { 5000 } else { u32::MAX };
        eprintln!("{}: taking the locks", server.store);
        holders.push(held::Process::start(server, options.locks.min(most), options.hold).await?);
    }
    eprintln!("Holding them for {}", humantime::format_duration(options.hold));
    for holder in holders {
        holder.finish().await?;
    }
    Ok(())
}

fn print_row(store: impl Display, figure: &str, measured: f64, most: f64) {
    let (shown, met) = (number(measured), verdict(measured <= most));
    println!("| {store} | {figure} | {shown} | ≤ {most} | {met} |");
}

/// Holds the names from `{prefix}-0` on, in no order.
async fn take(locks: &Locks, prefix: &str, names: u32) -> Result<Vec<Guard>> {
    let requests = (0..names).map(|index| locks.lock(format!("{prefix}-{index}")).into_future());
    Ok(stream::iter(requests).buffer_unordered(256).try_collect().await?)
}
