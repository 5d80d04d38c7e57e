//! The time limits of calls to a store, so that no call hangs on a dead one.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::error::StoreError;

/// How long any request but a renewal may take.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);

/// How long one step of a login may take.
pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// How many login steps the current call has started and finished.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct LoginSteps {
    started: u32,
    finished: u32,
}

tokio::task_local! {
    static LOGIN_STEPS: Cell<LoginSteps>;
}

/// Runs one step of opening a connection, such as the driver's handshake or the session's set-up.
///
/// A login takes several round trips, which on a slow link is longer than a request may take. So
/// each step has 5 s of its own, and the time limit of the call starts again when the step ends.
/// Waiting for a login that another call or task is making is such a step too.
///
/// ```
/// use fencelock::store::{StoreError, login_step};
/// # async fn handshake() -> Result<u32, StoreError> { Ok(1) }
/// # fencelock::doctest(async |_| {
/// let connection = login_step(handshake()).await??;
/// # Ok(()) });
/// ```
pub async fn login_step<T>(step: impl Future<Output = T>) -> Result<T, StoreError> {
    count_login_steps(1, 0);
    let result = timeout(LOGIN_TIMEOUT, step).await;
    count_login_steps(0, 1);
    result.map_err(|_| no_answer(LOGIN_TIMEOUT))
}

/// Gives the current call its whole time limit again.
///
/// The limit is meant for one reply. So a backend whose call takes several round trips, one after
/// the other, calls this when a reply arrives. It must itself bound how many round trips it makes.
pub fn restart_time_limit() {
    count_login_steps(1, 1);
}

/// Outside a call, as in a backend's own task, there is no time limit and this does nothing.
fn count_login_steps(started: u32, finished: u32) {
    let _ = LOGIN_STEPS.try_with(|steps| {
        let before = steps.get();
        steps.set(LoginSteps {
            started: before.started.wrapping_add(started),
            finished: before.finished.wrapping_add(finished),
        });
    });
}

/// Runs a call to a store, and drops it once it has taken `limit` since its last login step.
pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = T>,
) -> Result<T, StoreError> {
    timed(limit, call).await.0
}

/// Like [`within`], and also says how long the call took since its last login step.
pub(crate) async fn timed<T>(
    limit: Duration,
    call: impl Future<Output = T>,
) -> (Result<T, StoreError>, Duration) {
    let (mut call, mut timer) = (pin!(call), pin!(sleep(limit)));
    let (mut seen, mut start) = (LoginSteps::default(), Instant::now());
    let limited = poll_fn(|task| {
        let output = call.as_mut().poll(task);
        let steps = LOGIN_STEPS.with(Cell::get);
        if std::mem::replace(&mut seen, steps) != steps {
            let login =
                if steps.started != steps.finished { LOGIN_TIMEOUT } else { Duration::ZERO };
            start = Instant::now();
            timer.as_mut().reset(start + login + limit);
        }
        match output {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => timer.as_mut().poll(task).map(|()| Err(no_answer(limit))),
        }
    });
    let result = LOGIN_STEPS.scope(Cell::default(), limited).await;
    (result, start.elapsed())
}

pub(crate) fn no_answer(limit: Duration) -> StoreError {
    StoreError::Unavailable(format!("it did not answer within {limit:?}"))
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_login_does_not_count_and_the_request_after_it_has_the_whole_limit() {
        let start = Instant::now();
        let call = async {
            login_step(sleep(SECOND * 4)).await.unwrap();
            login_step(sleep(SECOND * 4)).await.unwrap();
            pending::<()>().await;
        };
        assert_eq!(within(SECOND, call).await, Err(no_answer(SECOND)));
        assert_eq!(start.elapsed(), SECOND * 9);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_with_several_round_trips_has_the_limit_for_each() {
        let call = async {
            for _ in 0..5 {
                sleep(SECOND / 2).await;
                restart_time_limit();
            }
        };
        assert_eq!(within(SECOND, call).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_login_step_that_hangs_fails_after_its_own_limit() {
        let result = within(SECOND, login_step(pending::<()>())).await;
        assert_eq!(result, Ok(Err(no_answer(LOGIN_TIMEOUT))));
    }
}
