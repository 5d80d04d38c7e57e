//! One process of a fleet that fills a cache, or starts a scheduled job.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fencelock::{Error, Locks, Run};
use futures_util::future::join_all;
use lock_tests::worker::{JOB, Report, now};
use tokio::time::sleep;

use crate::{STEP, await_cue};

/// Has `callers` ask for one value. The cache is a file, and a load lasts until the cue.
pub async fn miss(locks: &Locks, worker: usize, cache: &Path, callers: usize) {
    let looks = AtomicUsize::new(0);
    let look = || async {
        let value = cache.exists().then_some(());
        if looks.fetch_add(1, SeqCst) + 1 == callers {
            Report::Ready.send();
        }
        Ok::<_, Error>(value)
    };
    let load = |_held| async move {
        Report::Began(worker).send();
        await_cue().await;
        std::fs::write(cache, "").unwrap();
        Ok(())
    };
    let call = |_| async {
        locks.lock(JOB).single_flight(look, load).await.unwrap();
        now()
    };
    for time in join_all((0..callers).map(call)).await {
        Report::Returned(time).send();
    }
}

/// Starts a job with a cooldown on the cue.
pub async fn schedule(locks: &Locks, worker: usize) {
    Report::Ready.send();
    await_cue().await;
    let job = |_held| async move {
        Report::Began(worker).send();
        sleep(STEP).await;
        Ok::<_, Error>(())
    };
    let run = locks.lock(JOB).cooldown(Duration::from_secs(3600)).run(job).await.unwrap();
    if let Run::Skipped { .. } = run {
        Report::Skipped.send();
    }
}
