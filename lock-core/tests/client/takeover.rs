//! Takeovers beside timeouts and single flight.

use std::future::{pending, ready};
use std::time::Duration;

use lock_core::{Error, Locks, Loss, MemoryStore};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn takeover_does_not_stretch_a_timeout_that_ran_out_before_its_claim() {
    let locks = Locks::new(MemoryStore::new());
    let _stuck = locks.lock("x").await.unwrap();
    sleep(SECOND * 2).await;
    let start = Instant::now();
    let slow_miss = || async {
        sleep(SECOND).await;
        Ok(None)
    };
    let request = locks.lock("x").timeout(SECOND).takeover_after(SECOND);
    let result = request.single_flight(slow_miss, |_| ready(Ok(()))).await;
    assert!(matches!(result, Err(Error::TimedOut { .. })), "{result:?}");
    assert!(start.elapsed() < SECOND * 2);
}

#[tokio::test(start_paused = true)]
async fn stuck_loader_is_taken_over_from_its_own_process() {
    let locks = Locks::new(MemoryStore::new());
    let miss = || ready(Ok::<_, Error>(None));
    let stuck = locks.lock("x").single_flight(miss, |_| pending::<Result<u8, _>>());
    let taker = locks.lock("x").takeover_after(SECOND).single_flight(miss, |_| ready(Ok(7)));
    let both = async { tokio::join!(biased; stuck, taker) };
    let (stuck, taken) = timeout(SECOND * 60, both).await.unwrap();
    assert!(matches!(stuck, Err(Error::Lost { cause: Loss::Revoked, .. })));
    assert_eq!(taken, Ok(7));
}
