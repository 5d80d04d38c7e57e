//! What many held locks, many names and many waiters cost.

pub(crate) mod apart;
mod churn;
mod command;
mod held;
mod requests;
mod waiters;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use fencelock::{Guard, Locks};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::RwLock;
use tokio::task::JoinSet;

use self::apart::Process;
use crate::figures::{duration, number, print_head, verdict};
use crate::servers::{self, Server, Store};
use crate::{chosen, label};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The time per grant in a long queue and in a short one
    Queue,
    /// The requests of waiters behind long holders
    Idle,
    /// `fencelock run NAME true`
    Command,
    /// The memory after many names in a row
    Names,
    /// Locks that are held beside a backlog of new claims
    Saturated,
    /// The memory and CPU that many held locks take
    Held,
}

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    servers: servers::Options,
    /// Only these parts
    #[arg(short, long, value_delimiter = ',')]
    part: Vec<Part>,
    #[command(flatten)]
    sizes: Sizes,
    /// How many waiters the long queue has
    #[arg(long, default_value = "10000", value_parser = value_parser!(u32).range(1..))]
    waiters: u32,
    /// How long each queue is timed for
    #[arg(short, long, default_value = "1s", value_parser = duration)]
    length: Duration,
}

#[derive(Args, Clone, Copy)]
struct Sizes {
    /// How many locks a client holds, and how many tasks saturate one; at most 5,000 on ZooKeeper
    #[arg(long, default_value = "100000", value_parser = value_parser!(u32).range(1..))]
    locks: u32,
    /// How long it holds them: ten leases. Idle takes 10% of this, saturated 20%, names up to 30%
    #[arg(long, default_value = "100s", value_parser = duration)]
    hold: Duration,
    /// How many names a client uses in a row
    #[arg(long, default_value = "1000000", value_parser = value_parser!(u32).range(10_000..))]
    names: u32,
}

impl Sizes {
    fn locks_on(self, store: Store) -> u32 {
        if store == Store::ZooKeeper { self.locks.min(5000) } else { self.locks }
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let servers = options.servers.start().await?;
    print_head(["store", "figure", "measured", "target", "result"]);
    let mut failures = 0;
    for part in chosen(&options.part) {
        for (server, result) in servers.iter().zip(measure(part, &servers, &options).await) {
            if let Err(error) = result {
                eprintln!("{}, {}: {error:#}", server.store, label(part));
                println!("| {} | {} | | | **failed** |", server.store, label(part));
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} parts failed");
    Ok(())
}

/// The stores share a wait, and take turns at anything that keeps the machine busy.
async fn measure(part: Part, servers: &[Server], options: &Options) -> Vec<Result<()>> {
    let (sizes, each) = (options.sizes, stream::iter(servers));
    let start = |server| Process::start(part, server, sizes);
    let finish = async |process: Result<Process>| process?.finish().await;
    match part {
        Part::Queue => {
            each.then(|one| waiters::queues(one, options.waiters, options.length)).collect().await
        }
        Part::Idle => {
            // SQLite's figure is this process's CPU, so it shares the wait with no other store.
            let machine = RwLock::new(());
            let idle = async |one: &Server| {
                let _turn = match one.store {
                    Store::Sqlite => (Some(machine.write().await), None),
                    _ => (None, Some(machine.read().await)),
                };
                waiters::idle(one, sizes.hold / 10).await
            };
            join_all(servers.iter().map(idle)).await
        }
        Part::Command => each.then(command::time).collect().await,
        Part::Names => each.then(start).then(finish).collect().await,
        Part::Saturated => each.then(|one| churn::saturate(one, sizes)).collect().await,
        Part::Held => {
            // They start one after another and hold side by side, so they also list in turn.
            let holders: Vec<_> = each.then(start).collect().await;
            eprintln!("Holding the locks for {}", humantime::format_duration(sizes.hold));
            stream::iter(holders).then(finish).collect().await
        }
    }
}

fn print_row(store: Store, figure: &str, measured: f64, most: impl Into<Option<f64>>) {
    let target = most.into().map(|most| format!("≤ {most} | {}", verdict(measured <= most)));
    println!("| {store} | {figure} | {} | {} |", number(measured), target.unwrap_or("|".into()));
}

/// Holds the names from `{prefix}-0` on, in no order.
async fn take(locks: &Locks, prefix: &str, names: u32) -> Result<Vec<Guard>> {
    let requests = (0..names).map(|index| locks.lock(format!("{prefix}-{index}")).into_future());
    Ok(stream::iter(requests).buffer_unordered(256).try_collect().await?)
}

fn lost(guards: &[Guard]) -> usize {
    guards.iter().filter(|guard| !guard.is_held()).count()
}

/// Measures while `tasks` run, which end only if they fail, and then stops them.
async fn beside<T>(
    mut tasks: JoinSet<Result<()>>,
    measure: impl Future<Output = Result<T>>,
) -> Result<T> {
    let figure = tokio::select! {
        figure = measure => figure,
        Some(ended) = tasks.join_next() => ended?.and_then(|()| bail!("a task gave up")),
    };
    tasks.shutdown().await;
    figure
}
