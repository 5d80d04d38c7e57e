//! A job that is scheduled on many hosts, and should run on one.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use super::stamps::Stamps;
use crate::store::Moment;
use crate::{Error, Form, Held, Request, Wait};

/// A [`Request`] that skips its work if a run succeeded recently.
#[derive(Debug)]
#[must_use = "a request does nothing until it is run"]
pub struct Cooldown<F = Wait> {
    request: Request<F>,
    period: Duration,
}

/// What became of a job with a cooldown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run<T> {
    /// It ran here.
    Ran(T),
    /// It did not run, because an earlier run succeeded.
    Skipped {
        /// The time since that run ended, by the store's clock.
        ago: Duration,
    },
}

/// What a job with a cooldown returns: `()`, or any `Result`.
#[diagnostic::on_unimplemented(
    note = "a cooldown must know whether its job succeeded, so return `()` or a `Result`"
)]
pub trait JobResult {
    /// Whether the job succeeded, which starts its cooldown.
    fn is_success(&self) -> bool;
}

impl JobResult for () {
    fn is_success(&self) -> bool {
        true
    }
}

impl<T, E> JobResult for Result<T, E> {
    fn is_success(&self) -> bool {
        self.is_ok()
    }
}

impl<F: Form> Request<F> {
    /// Skips the work if a successful run on any host started within the last `period`.
    ///
    /// So a daily job with a period of 23 hours runs every day, however long it takes. A call that
    /// was made before a successful run ended skips too, even if that run outlasted the period.
    /// Only success counts, so a failed run can be retried. Use the same `period` everywhere.
    ///
    /// ```
    /// use fencelock::Run;
    ///
    /// # fencelock::doctest(async |locks| {
    /// let hour = std::time::Duration::from_secs(3600);
    /// let backup = || locks.lock("backup").cooldown(hour).with(async |_held| println!("backing up"));
    /// assert_eq!(backup().await?, Run::Ran(()));
    /// assert!(matches!(backup().await?, Run::Skipped { .. }));
    /// # Ok(()) });
    /// ```
    pub fn cooldown(self, period: Duration) -> Cooldown<F> {
        Cooldown { request: self, period }
    }
}

impl<F: Form> Cooldown<F> {
    /// The longest cooldown: ten years.
    const MAX: Duration = Duration::from_secs(3650 * 24 * 3600);

    /// Like [`Request::with`], unless a run succeeded recently. A job that fails gives `Run::Ran(Err(..))`.
    pub async fn with<Fut: Future<Output: JobResult>>(
        self,
        work: impl FnOnce(Held) -> Fut,
    ) -> Result<F::Output<Run<Fut::Output>>, Error> {
        self.run_then(work, Ok).await
    }

    /// Like [`Request::run`], unless a run succeeded recently.
    pub async fn run<T, E, Fut>(
        self,
        work: impl FnOnce(Held) -> Fut,
    ) -> Result<F::Output<Run<T>>, E>
    where
        Fut: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_then(work, identity).await
    }

    /// Runs `work` unless it is skipped, and lets `to_result` say whether its output is an error.
    async fn run_then<T, E: From<Error>, Fut: Future<Output: JobResult>>(
        self,
        work: impl FnOnce(Held) -> Fut,
        to_result: fn(Fut::Output) -> Result<T, E>,
    ) -> Result<F::Output<Run<T>>, E> {
        match self.run_or_skip(work).await {
            Ok(Run::Ran(output)) => Ok(F::done(Run::Ran(to_result(output)?))),
            Ok(Run::Skipped { ago }) => Ok(F::done(Run::Skipped { ago })),
            Err(error) => Ok(F::refused(error)?),
        }
    }

    async fn run_or_skip<Fut: Future<Output: JobResult>>(
        &self,
        work: impl FnOnce(Held) -> Fut,
    ) -> Result<Run<Fut::Output>, Error> {
        let (plan, deadline, called) =
            (&self.request.plan, self.request.plan.deadline(), Moment::now());
        let stamps = Stamps { client: &plan.client, name: self.name()?, period: self.period };
        // Skipping needs no lock, so callers do not queue for it. An error here is ignored, because
        // the claim below waits out an outage.
        if !plan.is_try()
            && let Some(Ok(Some(ago))) = plan.client.until(deadline, stamps.in_cooldown()).await?
        {
            return Ok(Run::Skipped { ago });
        }
        let guard = match plan.acquire_by(deadline).await {
            Ok(guard) => guard,
            // A busy lock may be another caller that is only finding out that it can skip.
            Err(error @ Error::TimedOut { .. }) => {
                return stamps
                    .recent_success(called)
                    .await?
                    .map(|ago| Run::Skipped { ago })
                    .ok_or(error);
            }
            Err(error) => return Err(error),
        };
        let (held, started) = (guard.held(), Moment::now());
        let run = guard.protect(async {
            let recent = stamps.recent_success(called).await?;
            Ok(match recent {
                Some(ago) => Run::Skipped { ago },
                None => Run::Ran(work(held).await),
            })
        });
        let run = run.await.flatten();
        if matches!(&run, Ok(Run::Ran(output)) if output.is_success()) {
            stamps.record_success(started, &guard).await;
        }
        let _ = guard.release().await;
        run
    }

    /// The name that has the cooldown, if the request is a valid one.
    fn name(&self) -> Result<&Arc<str>, Error> {
        let bad = |why: &str| Err(Error::Config(why.into()));
        match self.request.plan.sorted_names()?.as_slice() {
            _ if self.period > Self::MAX => bad("a cooldown can be at most ten years"),
            [name] => Ok(name),
            _ => bad(
                "a cooldown belongs to one name; give the job a name of its own, and call lock_all inside its work",
            ),
        }
    }
}
