//! One client that holds many locks. It has a process to itself, whose memory and CPU are its own.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::time::{ClockId, clock_gettime};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::sleep;

use super::{print_row, take};
use crate::figures::{count, duration};
use crate::servers::{Server, Store};
use crate::{fresh_name, label};

/// Carries the URL, which may have a password, past the list of processes.
const URL: &str = "LOCK_BENCH_URL";

#[derive(Args)]
pub(crate) struct Options {
    store: Store,
    locks: u32,
    #[arg(value_parser = duration)]
    hold: Duration,
}

/// The parent's end of [`run`].
pub(super) struct Process {
    child: Child,
    rows: Lines<BufReader<ChildStdout>>,
}

impl Process {
    /// Returns once the process has nothing left to do but hold.
    pub(super) async fn start(server: &Server, locks: u32, hold: Duration) -> Result<Self> {
        let hold = humantime::format_duration(hold).to_string();
        let mut child = Command::new(std::env::current_exe()?)
            .args(["hold", &label(server.store), &locks.to_string(), &hold])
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
        ensure!(self.child.wait().await?.success(), "the process that holds the locks failed");
        Ok(())
    }
}

pub(crate) async fn run(Options { store, locks: held, hold }: Options) -> Result<()> {
    let url = std::env::var(URL).context("this is a part of `growth`; run that")?;
    let (locks, prefix) = (fencelock::connect(url.as_str()).await?, fresh_name());
    // What a client needs for its first batches is no cost of each lock.
    drop(take(&locks, &fresh_name(), 256).await?);
    let empty = resident_bytes()?;
    let guards = take(&locks, &prefix, held).await?;
    // The list comes last, so that its memory and CPU do not count as those of holding.
    let (start, cpu_start) = (Instant::now(), cpu_seconds());
    println!("holding");
    sleep(hold).await;
    let cores = (cpu_seconds() - cpu_start) / start.elapsed().as_secs_f64();
    let bytes = (resident_bytes()? - empty) / f64::from(held);

    let start = Instant::now();
    let listed = locks.list(&prefix).await?.len();
    let listing = start.elapsed().as_secs_f64();
    let lost = guards.iter().filter(|guard| !guard.is_held()).count();

    let (all, hold) = (count(guards.len()), humantime::format_duration(hold));
    print_row(store, &format!("bytes of resident memory for each of {all} locks"), bytes, 1024.0);
    print_row(store, &format!("cores that hold {all} locks"), cores, 0.1);
    if store != Store::ZooKeeper {
        print_row(store, &format!("seconds to list {all} locks"), listing, 2.0);
    }
    print_row(store, &format!("locks lost in {hold} and a listing"), lost as f64, 0.0);
    ensure!(listed + lost >= guards.len(), "{store} lists only {listed} of {all} held locks");
    Ok(locks.close().await?)
}

fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(1024.0 * field.context("no VmRSS in /proc/self/status")?.trim().parse::<f64>()?)
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
