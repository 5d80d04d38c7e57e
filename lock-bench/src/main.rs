//! Times fencelock and its peers on the same servers. `scripts/bench` runs it.

mod compare;
mod contenders;
mod figures;
mod growth;
mod programs;
mod relay;
mod section;
mod servers;
mod sweep;
mod usage;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

/// Times fencelock. Tables go to stdout as Markdown, and progress goes to stderr.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    compare: compare::Options,
}

#[derive(Subcommand)]
enum Command {
    /// fencelock against its peers (the default)
    Compare(compare::Options),
    /// Every feature, by API, tasks, clients, length of names, delay and set-up
    Sweep(sweep::Options),
    /// The cost of many held locks, many names and many waiters
    Growth(growth::Options),
    /// The client's allocations per cycle, in a build with the feature `allocations`
    Allocations(servers::Options),
    /// Starts the servers, prints their URLs for --url, and keeps them until Ctrl-C
    Serve(servers::Serve),
    /// A part of `growth` that needs a process of its own
    #[command(hide = true)]
    Apart(growth::apart::Options),
}

fn main() -> Result<()> {
    // The sweep of the blocking API has a thread for each task.
    let runtime = Builder::new_multi_thread().max_blocking_threads(1 << 17).enable_all().build()?;
    runtime.block_on(run(Arguments::parse()))
}

async fn run(arguments: Arguments) -> Result<()> {
    match arguments.command.unwrap_or(Command::Compare(arguments.compare)) {
        Command::Compare(options) => compare::run(options).await,
        Command::Sweep(options) => sweep::run(options).await,
        Command::Growth(options) => growth::run(options).await,
        #[cfg(feature = "allocations")]
        Command::Allocations(options) => compare::allocations::run(options).await,
        #[cfg(not(feature = "allocations"))]
        Command::Allocations(_) => anyhow::bail!("this needs the feature `allocations`"),
        Command::Serve(options) => servers::serve(options).await,
        Command::Apart(options) => growth::apart::run(options).await,
    }
}

/// Those that a filter names, and all if it names none.
fn chosen<T: clap::ValueEnum + PartialEq>(filter: &[T]) -> Vec<T> {
    let all = T::value_variants().iter();
    all.filter(|value| filter.is_empty() || filter.contains(value)).cloned().collect()
}

/// What the command line calls `value`, and so what the tables do.
fn label(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// The length of a [`fresh_name`].
const NAME_BYTES: u16 = 22;

/// A lock name that no other run uses.
fn fresh_name() -> String {
    format!("bench-{:016x}", fastrand::u64(..))
}
