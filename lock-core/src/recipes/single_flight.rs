//! One load for a whole fleet: the cure for the cache stampede.

use std::sync::Arc;
use std::time::Duration;

use crate::plan::Plan;
use crate::store::Moment;
use crate::{Error, Form, Guard, Held, Mode, Request};

/// After so many waits that brought no value, a process queues to load instead of trying.
const WAITS: usize = 3;

/// What the flight's leader has once it has asked the store.
enum LeaderOutcome<T> {
    /// Another process has loaded the value.
    Found(T),
    /// This caller has the lock, and must load the value.
    Load(Guard),
    Refused(Error),
}

impl<F: Form> Request<F> {
    /// Gets a value from a cache, and on a miss has one caller in the whole fleet load it.
    ///
    /// `look` reads the cache. `load` makes the value **and writes it to the cache**. The callers
    /// of one process share one claim, and when the value is there they all look again together.
    /// If the loader fails, dies or is cancelled, one other takes over. A hit never touches the store.
    ///
    /// ```
    /// # lock_core::doctest(async |locks| {
    /// let cache = std::sync::OnceLock::new();
    /// let look = || async { Ok::<_, lock_core::Error>(cache.get().copied()) };
    /// let load = |_held| async { Ok(*cache.get_or_init(|| 42)) };
    /// assert_eq!(locks.lock("answer").single_flight(look, load).await?, 42);
    /// # Ok(()) });
    /// ```
    pub async fn single_flight<T, E, Look, Load>(
        self,
        mut look: impl FnMut() -> Look,
        load: impl FnOnce(Held) -> Load,
    ) -> Result<F::Output<T>, E>
    where
        Look: Future<Output = Result<Option<T>, E>>,
        Load: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let (plan, deadline) = (&self.plan, self.plan.deadline());
        let name = plan.name()?;
        loop {
            if let Some(value) = look().await? {
                return Ok(F::done(value));
            }
            plan.client.keeper()?;
            let flight = match plan.owner {
                // An owner may hold the very lock that a flight's leader waits for, so it goes alone.
                Some(_) => Arc::default(),
                None => (plan.client.flights)
                    .get_or_insert(name.clone(), |flight| flight.outcome.borrow().is_none()),
            };
            let mut outcome = flight.outcome.subscribe();
            // At its deadline a caller asks the store itself: only the store can say that a lock
            // is busy, or that the leader has held it for too long.
            let takeover = plan.takeover_after.map(|age| Moment::now() + age);
            let wait_until = deadline.into_iter().chain(takeover).min();
            let _leading = tokio::select! {
                biased;
                _ = outcome.wait_for(Option::is_some) => None,
                leading = plan.client.until(wait_until, flight.leader.lock()) => leading?,
            };
            let result = flight.outcome.borrow().clone();
            if let Some(result) = result {
                result?;
                continue;
            }

            let value = match load_or_wait(plan, deadline, &mut look).await? {
                LeaderOutcome::Found(value) => value,
                LeaderOutcome::Load(guard) => {
                    let held = guard.held();
                    let work = async {
                        // Someone may have loaded it between the miss and the grant.
                        let value = match look().await? {
                            Some(value) => value,
                            None => load(held).await?,
                        };
                        flight.outcome.send_replace(Some(Ok(())));
                        Ok::<_, E>(value)
                    };
                    return guard.run(work).await.map(F::done);
                }
                LeaderOutcome::Refused(error) => {
                    // The others would only wait out the same outage, one after another.
                    if deadline.is_none() {
                        flight.outcome.send_replace(Some(Err(error.clone())));
                    }
                    return Ok(F::refused(error)?);
                }
            };
            flight.outcome.send_replace(Some(Ok(())));
            return Ok(F::done(value));
        }
    }
}

/// Gets the right to load, or waits for whoever has it.
///
/// The wait is a shared claim, so that one release lets all processes through at once.
async fn load_or_wait<T, E, Look>(
    plan: &Plan,
    deadline: Option<Moment>,
    look: &mut impl FnMut() -> Look,
) -> Result<LeaderOutcome<T>, E>
where
    Look: Future<Output = Result<Option<T>, E>>,
    E: From<Error>,
{
    let (mut probe, mut reader) = (plan.clone(), plan.clone());
    (probe.timeout, probe.takeover_after, reader.mode) = (Some(Duration::ZERO), None, Mode::Shared);
    for _ in 0..WAITS {
        match plan.client.until(deadline.filter(|_| !plan.is_try()), probe.acquire()).await? {
            Some(Ok(guard)) => return Ok(LeaderOutcome::Load(guard)),
            Some(Err(error @ Error::Unavailable { .. })) if plan.is_try() => {
                return Ok(LeaderOutcome::Refused(error));
            }
            _ => {}
        }
        if let Err(error) = reader.acquire_by(deadline).await {
            return Ok(LeaderOutcome::Refused(error));
        }
        if let Some(value) = look().await? {
            return Ok(LeaderOutcome::Found(value));
        }
    }
    Ok(plan.acquire_by(deadline).await.map_or_else(LeaderOutcome::Refused, LeaderOutcome::Load))
}
