//! fencelock and its peers, in turn on the same server.

#[cfg(feature = "allocations")]
pub(crate) mod allocations;
mod chart;
mod tables;
mod workloads;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::time::timeout;

use self::workloads::{Figure, NEAR_DELAY, Workload};
use crate::contenders::Contender;
use crate::figures::number;
use crate::servers::{self, Server, Store};
use crate::usage::Process;
use crate::{chosen, label, relay};

/// One sample for each round.
type Samples = BTreeMap<(Store, Contender, Figure), Vec<f64>>;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    servers: servers::Options,
    /// Only these workloads
    #[arg(short, long, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// Only these contenders
    #[arg(short, long, value_delimiter = ',')]
    contender: Vec<Contender>,
    /// How long each run is timed for
    #[arg(short, long, default_value = "1500ms", value_parser = crate::figures::duration)]
    length: Duration,
    /// How many runs each median is taken from
    #[arg(short, long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Draw the wide workload into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let servers = options.servers.start().await?;
    let runs = schedule(&options, &servers);
    ensure!(!runs.is_empty(), "no such contender runs such a workload on such a store");

    let mut processes = BTreeMap::new();
    for server in &servers {
        processes.extend(Process::serving(&server.url).await.map(|found| (server.store, found)));
    }

    let (mut samples, mut failures) = (Samples::new(), 0);
    for (index, &Run { server, workload, contender, counts }) in runs.iter().enumerate() {
        let (step, store) = (format!("[{}/{}]", index + 1, runs.len()), server.store);
        eprint!("{step:>9} {store:10} {:9} {:22}", label(workload), label(contender));
        let process = processes.get(&store).copied();
        match time(workload, contender, server.url.clone(), process, options.length).await {
            Ok(_) if !counts => eprint!(" warm-up"),
            Ok(figures) => {
                for (figure, value) in figures {
                    eprint!(" {}{}", number(value), figure.unit());
                    samples.entry((store, contender, figure)).or_default().push(value);
                }
            }
            Err(error) => {
                eprint!(" FAILED: {error:#}");
                failures += 1;
            }
        }
        eprintln!();
    }

    let (rounds, length) = (options.rounds, humantime::format_duration(options.length));
    println!("Medians of {rounds} runs of {length}, ± half their range.");
    if runs.iter().any(|run| run.workload == Workload::Near) {
        let added = number(relay::added_delay(NEAR_DELAY)?);
        println!("The delay of near, as measured, adds {added} ms to a round trip.");
    }
    tables::print_figures(&samples, &Figure::SPEEDS);
    tables::print_figures(&samples, &Figure::COSTS);
    tables::print_targets(&samples);
    if let Some(path) = &options.chart {
        let written = std::fs::write(path, chart::draw(&samples)?);
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(failures == 0, "{failures} runs failed, and are missing from the tables");
    Ok(())
}

struct Run<'a> {
    server: &'a Server,
    workload: Workload,
    contender: Contender,
    counts: bool,
}

/// The contenders of a workload run back to back, and another goes first in each round.
fn schedule<'a>(options: &Options, servers: &'a [Server]) -> Vec<Run<'a>> {
    let mut runs = Vec::new();
    for server in servers {
        let mut contenders = chosen(&options.contender);
        contenders.retain(|contender| contender.runs_on(server.store));
        let mut add = |workload: Workload, contenders: &[Contender], counts: bool| {
            let suited =
                contenders.iter().filter(|&&contender| workload.suits(contender, &server.url));
            runs.extend(suited.map(|&contender| Run { server, workload, contender, counts }));
        };
        if server.is_cold() {
            (0..3).for_each(|_| add(Workload::Wide, &contenders, false));
        }
        for _ in 0..options.rounds.get() {
            for workload in chosen(&options.workload) {
                add(workload, &contenders, true);
            }
            let first = contenders.len().min(1);
            contenders.rotate_left(first);
        }
    }
    runs
}

/// Runs on the runtime's workers, since every wake-up of the main thread would cost a switch.
async fn time(
    workload: Workload,
    contender: Contender,
    url: String,
    server: Option<Process>,
    length: Duration,
) -> Result<Vec<(Figure, f64)>> {
    if let Some(server) = server {
        server.settle().await;
    }
    let limit = 10 * length + Duration::from_secs(60);
    let run = async move { timeout(limit, workload.run(contender, &url, server, length)).await };
    tokio::spawn(run).await?.context("the run hangs")?
}
