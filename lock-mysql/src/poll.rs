//! MySQL cannot push, so one query asks whether the claims that block any waiter are still there.

use std::time::Duration;

use foldhash::HashSet;
use lock_core::store::{ClaimId, Moment, Wake};
use tokio::time::{sleep, timeout, timeout_at};

use crate::failure::Failure;
use crate::pool::Pool;
use crate::row::{self, BY_ID};
use crate::sql::among;
use crate::waiters::{Next, Waiters};

/// The step of tokio's timers. The server times any shorter wait.
const TICK: Duration = Duration::from_millis(1);
/// The wait after a poll has failed.
const BACK_OFF: Duration = Duration::from_millis(100);
/// The most ids in one query. The optimizer gives up on lists much longer.
const CHUNK: usize = 8192;

pub(crate) async fn changed(pool: &Pool, waiters: &Waiters) -> Wake {
    loop {
        match waiters.next() {
            Next::Wake(ids) => return Wake::Claims(ids),
            Next::Wait { poll: Some(at), .. } if at.since(Moment::now()) < TICK => {
                let poll = gone(pool, waiters.blockers(), at);
                let Ok(Ok(gone)) = timeout(pool.config.request_timeout(), poll).await else {
                    sleep(BACK_OFF).await;
                    return Wake::All;
                };
                waiters.polled(&gone);
            }
            Next::Wait { ask: Some(at), .. } => {
                let _either = timeout_at(at.instant(), waiters.news.notified()).await;
            }
            Next::Wait { .. } => waiters.news.notified().await,
        }
    }
}

/// Which of these claims are gone `at` a moment that is near. A hint needs no look at the marker.
async fn gone(pool: &Pool, ids: Vec<ClaimId>, at: Moment) -> Result<HashSet<ClaimId>, Failure> {
    let mut gone: HashSet<ClaimId> = ids.iter().copied().collect();
    for ids in ids.chunks(CHUNK) {
        let wait = Some(at.since(Moment::now())).filter(|wait| !wait.is_zero());
        let wait = wait.map(|wait| format!("DO SLEEP({:.6});", wait.as_secs_f64()));
        let sql =
            format!("{}SELECT id FROM {BY_ID} WHERE {}", wait.unwrap_or_default(), among(ids));
        let (replies, _) = pool.link().await?.request(&sql).await?;
        for row in replies.iter().flat_map(|reply| &reply.rows) {
            gone.remove(&row::id(row)?);
        }
    }
    Ok(gone)
}
