//! One client that takes and releases new names as fast as it can.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fencelock::{Error, Locks};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Sizes, beside, lost, print_row, take};
use crate::figures::{count, number};
use crate::fresh_name;
use crate::servers::{Server, Store};
use crate::usage::resident_bytes;

const HELD: u32 = 1000;

#[derive(Default)]
struct Tally {
    cycles: AtomicUsize,
    failures: AtomicUsize,
    losses: AtomicUsize,
}

/// An error that is not tallied ends the task.
fn churn(locks: &Locks, tasks: u32, tally: &Arc<Tally>) -> JoinSet<Result<()>> {
    let task = |_| {
        let (locks, tally) = (locks.clone(), tally.clone());
        async move {
            loop {
                match async { locks.lock(fresh_name()).await?.release().await }.await {
                    Ok(()) => tally.cycles.fetch_add(1, Relaxed),
                    Err(Error::Unavailable { .. }) => tally.failures.fetch_add(1, Relaxed),
                    Err(Error::Lost { .. }) => tally.losses.fetch_add(1, Relaxed),
                    Err(error) => return Err(error.into()),
                };
            }
        }
    };
    (0..tasks).map(task).collect()
}

/// How memory grows with the names that have been used. In the first fifth, buffers find their size.
pub(super) async fn names(locks: &Locks, store: Store, sizes: Sizes) -> Result<()> {
    let (tally, most, limit) = (Arc::<Tally>::default(), sizes.names as usize, sizes.hold * 3 / 10);
    let after = async |names: usize, limit: Duration| {
        let reached = async {
            while tally.cycles.load(Relaxed) < names {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(limit, reached).await;
        anyhow::Ok((tally.cycles.load(Relaxed), resident_bytes()?))
    };
    let marks =
        async { Ok([after(most / 5, limit / 5).await?, after(most, limit * 4 / 5).await?]) };
    let [(early, before), (names, bytes)] = beside(churn(locks, 256, &tally), marks).await?;
    ensure!(tally.failures.load(Relaxed) == 0, "{store} was unavailable");
    ensure!(tally.losses.load(Relaxed) == 0, "{store} lost a lock");

    let limit = humantime::format_duration(limit);
    let cut = if names < most { format!(", all that {limit} allow") } else { String::new() };
    let (all, [from, to]) =
        (count(names.min(most)), [before, bytes].map(|bytes| number(bytes / 1e6)));
    let figure =
        format!("bytes of growth for each of {all} names in a row{cut} ({from} to {to} MB)");
    // Nothing that is kept for a name can be smaller than a pointer.
    print_row(store, &figure, (bytes - before) / (names - early) as f64, 4.0);
    Ok(())
}

/// Whether renewals and releases get past a backlog of new claims.
pub(super) async fn saturate(server: &Server, sizes: Sizes) -> Result<()> {
    let (locks, tally) = (fencelock::connect(server.url.as_str()).await?, Arc::<Tally>::default());
    let guards = take(&locks, &fresh_name(), HELD).await?;
    let (tasks, length, start) = (sizes.locks_on(server.store), sizes.hold / 5, Instant::now());
    let lost = beside(churn(&locks, tasks, &tally), async {
        sleep(length).await;
        Ok(lost(&guards))
    });
    let lost = lost.await?;
    let rate = number(tally.cycles.load(Relaxed) as f64 / start.elapsed().as_secs_f64());
    let [held, tasks, failures] =
        [HELD as usize, tasks as usize, tally.failures.load(Relaxed)].map(count);
    let length = humantime::format_duration(length);
    let figure = format!("of {held} held locks, lost in {length} beside {tasks} busy tasks");
    print_row(server.store, &figure, lost as f64, 0.0);
    let figure = format!("locks that those tasks lost ({rate} cycles/s, {failures} unavailable)");
    print_row(server.store, &figure, tally.losses.load(Relaxed) as f64, 0.0);
    Ok(locks.close().await?)
}
