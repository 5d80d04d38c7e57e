//! A job that is scheduled on many hosts, and should run on one.

use std::time::Duration;

use crate::keeper::BRIEF_RETRY;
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
    /// It ran here, and succeeded.
    Ran(T),
    /// It did not run, because an earlier run succeeded.
    Skipped {
        /// The time since that run ended, by the store's clock.
        ago: Duration,
    },
}

impl<F: Form> Request<F> {
    /// Skips the work if a run on any host succeeded within the last `period`, by the store's clock.
    ///
    /// Only success counts, so a failed run can be retried. The period starts when the run ends.
    /// The store keeps the stamp for the `period` of the run that made it, so use one everywhere.
    ///
    /// ```
    /// # use lock_core::{Error, Run};
    /// # lock_core::doctest(async |locks| {
    /// let hour = std::time::Duration::from_secs(3600);
    /// let backup = || locks.lock("backup").cooldown(hour).run(|_held| async { Ok::<_, Error>("done") });
    /// assert_eq!(backup().await?, Run::Ran("done"));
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

    /// Like [`Request::run`], unless a run succeeded recently.
    pub async fn run<T, E, Fut>(
        self,
        work: impl FnOnce(Held) -> Fut,
    ) -> Result<F::Output<Run<T>>, E>
    where
        Fut: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        if self.period > Self::MAX {
            return Err(Error::Config("a cooldown can be at most ten years".into()).into());
        }
        let (plan, deadline) = (&self.request.plan, self.request.plan.deadline());
        // Skipping needs no lock, so callers do not queue for it. An error here is ignored, because
        // the claim below waits out an outage.
        if !plan.is_try()
            && let Some(Ok(Some(skipped))) = plan.client.until(deadline, self.skipped()).await?
        {
            return Ok(F::done(skipped));
        }
        let guard = match plan.acquire_by(deadline).await {
            Ok(guard) => guard,
            // A busy lock may be another caller that is only finding out that it can skip.
            Err(error @ Error::TimedOut { .. }) => match self.skipped().await? {
                Some(skipped) => return Ok(F::done(skipped)),
                None => return Ok(F::refused(error)?),
            },
            Err(error) => return Err(error.into()),
        };
        let held = guard.held();
        let run = guard.protect(async {
            match self.skipped().await? {
                Some(skipped) => Ok(skipped),
                None => work(held).await.map(Run::Ran),
            }
        });
        let run: Result<Result<Run<T>, E>, Error> = run.await;
        if matches!(run, Ok(Ok(Run::Ran(_)))) {
            self.stamp(&guard).await;
        }
        let _ = guard.release().await;
        run?.map(F::done)
    }

    async fn skipped<T>(&self) -> Result<Option<Run<T>>, Error> {
        let (client, name) = (&self.request.plan.client, self.request.plan.name()?);
        let ago = client.query(Some(name), name.clone(), |store, name| store.stamped(name)).await?;
        Ok(ago.filter(|&ago| ago < self.period).map(|ago| Run::Skipped { ago }))
    }

    /// Records the successful run. It tries for up to a lease, during which the lock keeps the next
    /// caller from reading the stamp.
    async fn stamp(&self, held: &Held) {
        let (client, Ok(name)) = (&self.request.plan.client, self.request.plan.name()) else {
            return;
        };
        let keep = self.period.max(Duration::from_millis(1));
        let give_up = Moment::now() + client.config().lease();
        let stamp = || {
            client.query(Some(name), (name.clone(), keep), |store, (name, keep)| {
                store.stamp(name, *keep)
            })
        };
        while let Err(error) = stamp().await {
            if !held.is_held()
                || Moment::now() > give_up
                || client.sleep(BRIEF_RETRY).await.is_err()
            {
                return tracing::error!(name = &**name, %error, "the run was not stamped, so it may be repeated");
            }
        }
    }
}
