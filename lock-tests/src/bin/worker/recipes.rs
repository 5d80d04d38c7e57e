//! One process of a fleet that fills a cache, or starts a scheduled job.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fencelock::{Error, Locks, Run};
use futures_util::future::join_all;
use lock_tests::worker::{JOB, LOAD_TIME, Report, now};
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

/// On the cue, has 250 callers ask for a value that is never cached, and reports how long each waited.
///
/// If `fails_open`, the origin works and the store may not. Otherwise the origin fails.
pub async fn miss_on_a_bad_day(locks: &Locks, worker: usize, fails_open: bool) {
    locks.ready().await.unwrap();
    Report::Ready.send();
    await_cue().await;
    let (look, start) = (|| async { Ok(None) }, now());
    let load = || async move {
        Report::Began(worker).send();
        sleep(LOAD_TIME).await;
        if fails_open { Ok(()) } else { Err(std::io::Error::other("the origin is down")) }
    };
    let call = |_| async {
        let result = match fails_open {
            true => locks.lock(JOB).fail_open().single_flight(look, |_| load()).await,
            false => locks.lock(JOB).single_flight(look, |_| load()).await,
        };
        assert_eq!(result.is_ok(), fails_open, "{result:?}");
        now() - start
    };
    for waited in join_all((0..250).map(call)).await {
        Report::Waited(waited).send();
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
