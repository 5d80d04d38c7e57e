//! Times fencelock and its peers on the same servers. `scripts/bench` runs it.

mod compare;
mod contenders;
mod figures;
mod growth;
mod primitives;
mod section;
mod servers;

use anyhow::Result;
use clap::{Parser, Subcommand};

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
    /// The time per operation of each primitive and recipe
    Primitives(primitives::Options),
    /// The cost of many held locks and of many waiters
    Growth(growth::Options),
    /// Starts the servers, prints their URLs for --url, and keeps them until Ctrl-C
    Serve(servers::Options),
    /// The part of `growth` that needs a process of its own
    #[command(hide = true)]
    Hold(growth::held::Options),
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.command.unwrap_or(Command::Compare(arguments.compare)) {
        Command::Compare(options) => compare::run(options).await,
        Command::Primitives(options) => primitives::run(options).await,
        Command::Growth(options) => growth::run(options).await,
        Command::Serve(options) => servers::serve(options).await,
        Command::Hold(options) => growth::held::run(options).await,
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

/// A lock name that no other run uses.
fn fresh_name() -> String {
    format!("bench-{:016x}", fastrand::u64(..))
}
