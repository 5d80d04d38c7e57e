//! The parts whose client has a process to itself, so that the memory and CPU are its own.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::{Part, Sizes, churn, held};
use crate::label;
use crate::servers::{Server, Store};

/// Carries the URL, which may have a password, past the list of processes.
const URL: &str = "LOCK_BENCH_URL";

#[derive(Args)]
pub(crate) struct Options {
    part: Part,
    store: Store,
    #[command(flatten)]
    sizes: Sizes,
}

/// The parent's end of [`run`].
pub(super) struct Process {
    child: Child,
    rows: Lines<BufReader<ChildStdout>>,
}

impl Process {
    /// Returns at its first line, which a holder prints once it has nothing left to do but hold.
    pub(super) async fn start(part: Part, server: &Server, sizes: Sizes) -> Result<Self> {
        let hold = humantime::format_duration(sizes.hold).to_string();
        let mut child = Command::new(std::env::current_exe()?)
            .args(["apart", &label(part), &label(server.store), "--hold", &hold])
            .args(["--locks", &sizes.locks.to_string(), "--names", &sizes.names.to_string()])
            .env(URL, &server.url)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut rows = BufReader::new(child.stdout.take().context("no output")?).lines();
        rows.next_line().await?;
        Ok(Self { child, rows })
    }

    /// Prints its rows.
    pub(super) async fn finish(mut self) -> Result<()> {
        while let Some(row) = self.rows.next_line().await? {
            println!("{row}");
        }
        ensure!(self.child.wait().await?.success(), "its process failed");
        Ok(())
    }
}

pub(crate) async fn run(Options { part, store, sizes }: Options) -> Result<()> {
    let url = std::env::var(URL).context("this is a part of `growth`; run that")?;
    let locks = fencelock::connect(url.as_str()).await?;
    let begun = || println!();
    if part == Part::Held {
        held::hold(&locks, store, sizes, begun).await?;
    } else {
        begun();
        churn::names(&locks, store, sizes).await?;
    }
    Ok(locks.close().await?)
}
