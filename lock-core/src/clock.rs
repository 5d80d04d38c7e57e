//! The clock that deadlines go by.

use std::ops::{Add, Sub};
use std::time::Duration;

use tokio::time::Instant;

/// Longer spans are cut to this, so that `Duration::MAX` cannot overflow a clock.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// A point in time on this process's steady clock.
///
/// It ignores the wall clock, follows tokio's paused clock in tests and, on Linux, goes on while
/// the machine is suspended, as the store's clock does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Instant);

impl Moment {
    /// The current time.
    pub fn now() -> Self {
        // Some systems have no instant before their boot, so moments are shifted to leave room for the past.
        Self(Instant::now() + suspended() + FOREVER)
    }

    /// The time from `earlier` to this moment, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0)
    }

    /// The same moment for tokio's timers, which stand still during a suspend.
    pub fn instant(self) -> Instant {
        self.0.checked_sub(suspended() + FOREVER).unwrap_or_else(Instant::now)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span.min(FOREVER))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.checked_sub(span.min(FOREVER)).unwrap_or(self.0))
    }
}

/// How long the machine has been suspended since it booted.
#[cfg(all(target_os = "linux", not(test)))]
fn suspended() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    // The clocks are read one after the other, so each measure is a little short. The greatest
    // so far never runs backwards.
    static MILLIS: AtomicU64 = AtomicU64::new(0);
    let read = |clock: ClockId| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    let measured =
        read(ClockId::Boottime).saturating_sub(read(ClockId::Monotonic)).as_millis() as u64;
    if measured > MILLIS.load(Relaxed) {
        MILLIS.fetch_max(measured, Relaxed);
    }
    Duration::from_millis(MILLIS.load(Relaxed))
}

#[cfg(all(not(target_os = "linux"), not(test)))]
fn suspended() -> Duration {
    Duration::ZERO
}

#[cfg(test)]
thread_local! {
    /// Lets a test suspend the machine.
    pub(crate) static SUSPENDED: std::cell::Cell<Duration> = const { std::cell::Cell::new(Duration::ZERO) };
}

#[cfg(test)]
fn suspended() -> Duration {
    SUSPENDED.get()
}

#[cfg(test)]
mod tests {
    use std::task::Poll;

    use futures_util::FutureExt;

    use super::*;
    use crate::{Error, Locks, Loss, MemoryStore};

    fn suspend(span: Duration) {
        SUSPENDED.set(SUSPENDED.get() + span);
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspend_past_the_lease_ends_the_guard_and_its_release_spares_the_next() {
        let store = MemoryStore::new();
        let (here, there) = (Locks::new(store.clone()), Locks::new(store));
        let guard = here.lock("report").await.unwrap();
        suspend(here.config().lease());
        assert!(!guard.is_held());
        assert!(guard.valid_until() <= Instant::now().into_std());
        assert!(guard.lost().now_or_never().is_some());

        let next = there.lock("report").await.unwrap();
        assert!(matches!(guard.release().await, Err(Error::Lost { cause: Loss::Expired, .. })));
        tokio::time::sleep(here.config().lease() * 2).await;
        assert_eq!(next.release().await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_suspend_keeps_the_lock() {
        let locks = Locks::new(MemoryStore::new());
        let guard = locks.lock("report").await.unwrap();
        suspend(locks.config().lease() / 2);
        tokio::time::sleep(locks.config().lease() * 2).await;
        assert_eq!(guard.release().await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn work_takes_no_step_after_a_suspend_past_the_lease() {
        let (locks, mut steps) = (Locks::new(MemoryStore::new()), 0);
        let work = std::future::poll_fn(|task| {
            steps += 1;
            suspend(locks.config().lease());
            task.waker().wake_by_ref();
            if steps < 3 { Poll::Pending } else { Poll::Ready(Ok(())) }
        });
        let result = locks.lock("report").run(|_| work).await;
        assert!(matches!(result, Err(Error::Lost { cause: Loss::Expired, .. })), "{result:?}");
        assert_eq!(steps, 1);
    }
}
