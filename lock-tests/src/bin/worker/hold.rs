//! Takes one lock, and holds it until the cue.

use std::time::{Duration, SystemTime};

use fencelock::Locks;
use lock_tests::worker::{Access, Grant, JOB, Report, now};

use crate::{STEP, cued};

pub async fn hold(locks: &Locks, worker: usize) {
    // No test lasts this long, except on a wall clock that is wrong.
    let hour = Duration::from_secs(3600);
    let asked = now();
    let guard = locks.lock(JOB).takeover_after(hour).max_hold(hour).await.unwrap();
    let (name, token) = (JOB.into(), guard.token().into());
    let grant = Grant { worker, name, access: Access::Exclusive, token, asked, from: now() };
    while !cued() {
        let at = now();
        if !guard.is_held() {
            Report::Lost.send();
            break;
        }
        Report::Held(grant.clone(), at).send();
        Report::WallClock(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()).send();
        tokio::time::sleep(STEP).await;
    }
    Report::Released(guard.release().await.is_ok()).send();
}
