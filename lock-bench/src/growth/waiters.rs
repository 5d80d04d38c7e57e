//! Many waiters: in one queue that moves, and in many that stand still.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fencelock::Locks;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use super::{beside, print_row, requests, take};
use crate::figures::{count, number};
use crate::fresh_name;
use crate::relay::Relay;
use crate::section::Section;
use crate::servers::{Server, Store};
use crate::usage::cpu_seconds;

const IDLE_WAITERS: u32 = 1000;

pub(super) async fn queues(server: &Server, waiters: u32, length: Duration) -> Result<()> {
    // Code that a new JVM has yet to compile would slow the short queue, and flatter the ratio.
    if server.is_cold() {
        time_per_grant(&server.url, 100, 5 * length).await?;
    }
    let short = time_per_grant(&server.url, 100, length).await?;
    let long = time_per_grant(&server.url, waiters, length).await?;
    let (waiters, times) = (count(waiters as usize), [long, short].map(number).join(" / "));
    let figure = format!("time per grant, {waiters} waiters over 100 ({times} µs)");
    print_row(server.store, &figure, long / short, 2.0);
    Ok(())
}

/// In microseconds. The waiters share a client, and each joins again, so the queue keeps its length.
async fn time_per_grant(url: &str, waiters: u32, length: Duration) -> Result<f64> {
    let (locks, name) = (fencelock::connect(url).await?, fresh_name());
    let gate = locks.lock(&name).await?;
    let shared = Arc::new((Section::default(), AtomicU32::new(0)));
    let mut tasks = JoinSet::new();
    for _ in 0..waiters {
        let (locks, name, shared) = (locks.clone(), name.clone(), shared.clone());
        tasks.spawn(async move {
            loop {
                let guard = locks.lock(&name).await?;
                shared.0.during(1, yield_now()).await?;
                shared.1.fetch_add(1, Relaxed);
                guard.release().await?;
            }
        });
    }
    let time = beside(tasks, async {
        queued(&locks, &name, waiters).await?;
        gate.release().await?;
        sleep(length / 5).await;
        let (start, before) = (Instant::now(), shared.1.load(Relaxed));
        sleep(length).await;
        Ok(1e6 * start.elapsed().as_secs_f64() / f64::from(shared.1.load(Relaxed) - before))
    });
    let time = time.await?;
    locks.close().await?;
    Ok(time)
}

/// The requests a second while each waiter has a name, and a holder on another client.
///
/// A file gets no requests, so there it is the CPU of this process, which must do nothing else.
pub(super) async fn idle(server: &Server, length: Duration) -> Result<()> {
    if server.store == Store::Sqlite {
        let cores = idle_rate(&server.url, length, async || Ok(cpu_seconds())).await?;
        print_row(server.store, "cores for 1,000 waiters and their holders", cores, None);
    } else {
        let relay = Relay::start(&server.url, Duration::ZERO)?;
        let rate =
            idle_rate(&relay.url, length, async || requests::served(server, &relay).await).await?;
        print_row(server.store, "requests/s of 1,000 waiters and their holders", rate, 50.0);
    }
    Ok(())
}

/// By how much `counter` rises in a second.
async fn idle_rate(
    url: &str,
    length: Duration,
    counter: impl AsyncFn() -> Result<f64>,
) -> Result<f64> {
    let prefix = fresh_name();
    let (holder, waiter) = (fencelock::connect(url).await?, fencelock::connect(url).await?);
    let _guards = take(&holder, &prefix, IDLE_WAITERS).await?;
    let names: Vec<String> = (0..IDLE_WAITERS).map(|index| format!("{prefix}-{index}")).collect();
    let wait = |name: &String| {
        let request = waiter.lock(name);
        async { bail!("exclusion is broken: {:?} has a second holder", request.await?) }
    };
    let rate = beside(names.iter().map(wait).collect(), async {
        for name in &names {
            queued(&holder, name, 1).await?;
        }
        let (before, start) = (counter().await?, Instant::now());
        sleep(length).await;
        Ok((counter().await? - before) / start.elapsed().as_secs_f64())
    });
    let rate = rate.await?;
    waiter.close().await?;
    holder.close().await?;
    Ok(rate)
}

async fn queued(locks: &Locks, name: &str, waiters: u32) -> Result<()> {
    while locks.inspect(name).await?.waiters.len() < waiters as usize {
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
