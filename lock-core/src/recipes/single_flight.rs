//! One load for a whole fleet: the cure for the cache stampede.

use std::any::TypeId;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;

use super::right_to_load::{Turn, is_outage, wait_for_turn};
use crate::flight::{Flight, FlightKey};
use crate::plan::Plan;
use crate::store::Moment;
use crate::{Error, Form, Guard, Held, Loss, Request, Wait, telemetry};

/// A [`Request`] whose `single_flight` goes on without the lock while the store is unavailable.
#[derive(Debug)]
#[must_use = "a request does nothing until it is run"]
pub struct FailOpen<F = Wait>(Request<F>);

impl<F: Form> Request<F> {
    /// Gets a value from a cache, and on a miss has one caller in the whole fleet load it.
    ///
    /// `look` reads the cache. `load` makes the value **and writes it to the cache**. A hit never
    /// touches the store. The lock's name must identify the value, because the callers in one process
    /// share the outcome of a load:
    ///
    /// - If it succeeds, they look again. Those that still miss, as when the loader does not cache
    ///   "not found", get a clone of its value.
    /// - If it fails, its caller gets the error, and one other caller loads. If that load fails too,
    ///   the rest get [`Error::LoadFailed`].
    /// - If its caller is cancelled, or its process dies, one other caller takes over. A fourth
    ///   cancelled load counts as a second failure.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let cache = std::sync::OnceLock::new();
    /// let look = || async { Ok::<_, fencelock::Error>(cache.get().copied()) };
    /// let load = |_held| async { Ok(*cache.get_or_init(|| 42)) };
    /// assert_eq!(locks.lock("answer").single_flight(look, load).await?, 42);
    /// # Ok(()) });
    /// ```
    pub async fn single_flight<T, E, Look, Load>(
        self,
        look: impl FnMut() -> Look,
        load: impl FnOnce(Held) -> Load,
    ) -> Result<F::Output<T>, E>
    where
        T: Clone + Send + 'static,
        Look: Future<Output = Result<Option<T>, E>>,
        Load: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let result = get(&self.plan, look, load, None).await?;
        Ok(result.map(F::done).or_else(F::refused)?)
    }

    /// Lets [`single_flight`](FailOpen::single_flight) go on when the store is down, paused, full or slow.
    ///
    /// Each process then loads once for all its callers, less than a second after the miss. Use it
    /// where a few extra loads do no harm. A wrong URL or password is still an error.
    ///
    /// ```
    /// use fencelock::{Error, Locks, MemoryStore};
    ///
    /// # fencelock::doctest(async |_| {
    /// let store = MemoryStore::new();
    /// store.set_down(true);
    /// let locks = Locks::new(store);
    ///
    /// let look = || async { Ok::<_, Error>(None) };
    /// let load = |_held| async { Ok(42) };
    /// assert_eq!(locks.lock("answer").fail_open().single_flight(look, load).await?, 42);
    /// # Ok(()) });
    /// ```
    pub fn fail_open(self) -> FailOpen<F> {
        FailOpen(self)
    }
}

impl<F: Form> FailOpen<F> {
    /// [`Request::single_flight`], whose `load` gets `None` if it runs without the lock.
    ///
    /// A load that has started is not dropped if the store then fails.
    pub async fn single_flight<T, E, Look, Load>(
        self,
        look: impl FnMut() -> Look,
        load: impl FnOnce(Option<Held>) -> Load,
    ) -> Result<F::Output<T>, E>
    where
        T: Clone + Send + 'static,
        Look: Future<Output = Result<Option<T>, E>>,
        Load: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let result = get(&self.0.plan, look, load, Some(None)).await?;
        Ok(result.map(F::done).or_else(F::refused)?)
    }
}

/// One caller's whole call. The outer error is the caller's own, and the inner one is the lock's.
///
/// `without_lock` is what `load` gets if the store is unavailable. If it is `None`, the call fails then.
async fn get<T, E, H: From<Held>, Look, Load>(
    plan: &Plan,
    mut look: impl FnMut() -> Look,
    load: impl FnOnce(H) -> Load,
    mut without_lock: Option<H>,
) -> Result<Result<T, Error>, E>
where
    T: Clone + Send + 'static,
    Look: Future<Output = Result<Option<T>, E>>,
    Load: Future<Output = Result<T, E>>,
    E: From<Error>,
{
    plan.refuse_shared("single_flight")?;
    let (name, deadline, fails_open) =
        (plan.first_name()?, plan.deadline(), without_lock.is_some());
    if let Some(value) = look().await? {
        return Ok(Ok(value));
    }
    let flight = join_flight::<T>(plan, fails_open)?;
    let (guard, held, _leading) = loop {
        // At its deadline a caller asks the store itself: only the store can say that a lock
        // is busy, or that the leader has held it for too long.
        let takeover = plan.takeover_after.map(|age| Moment::now() + age);
        let wait_until = deadline.into_iter().chain(takeover).min();
        let leading = tokio::select! {
            biased;
            () = flight.ended() => None,
            leading = plan.client.until(wait_until, flight.leader.lock()) => leading?,
        };
        let turn = tokio::select! {
            biased;
            () = flight.ended() => None,
            turn = wait_for_turn(plan, &flight, deadline, fails_open, &mut look) => Some(turn?),
        };
        match turn {
            Some(Turn::Found(value)) => {
                flight.succeed(&value);
                return Ok(Ok(value));
            }
            Some(Turn::Load(guard)) => {
                let held = H::from(guard.held());
                break (Some(guard), held, leading);
            }
            Some(Turn::Refused(error)) if fails_open && is_outage(&error) => {
                if let Some(held) = without_lock.take_if(|_| leading.is_some()) {
                    telemetry::loading_without_lock(name, &error);
                    break (None, held, leading);
                }
                // Only the leader loads without the lock. To the others, it is the holder.
                if deadline.is_some_and(|deadline| deadline <= Moment::now()) {
                    return Ok(Err(plan.timed_out(name)));
                }
                plan.client.sleep(Duration::from_millis(100)).await?;
            }
            Some(Turn::Refused(error)) => {
                // The others would only wait out the same outage, one after another.
                if deadline.is_none() {
                    flight.fail(error.clone());
                }
                return Ok(Err(error));
            }
            None => {
                drop(leading);
                let outcome =
                    flight.outcome().unwrap_or(Err(Error::LoadFailed { name: name.to_string() }));
                return Ok(look().await?.map_or(outcome, Ok));
            }
        }
    };

    let attempt = flight.start_load(name);
    // Someone may have loaded it between the miss and the grant.
    let work = async {
        let found = look().await?;
        match found {
            Some(value) => Ok(value),
            None => load(held).await,
        }
    };
    let result = match &guard {
        Some(guard) if !fails_open => guard.protect(work).await,
        guard => protect_except_from_outage(plan, guard.as_ref(), work).await,
    };
    attempt.end(result.as_ref().ok().and_then(|loaded| loaded.as_ref().ok()));
    // The release of a dropped guard goes on in the background, where an outage delays no caller.
    if let Some(guard) = guard.filter(|_| !fails_open) {
        let _ = guard.release().await;
    }
    result?.map(Ok)
}

fn join_flight<T: 'static>(plan: &Plan, fails_open: bool) -> Result<Arc<Flight>, Error> {
    plan.client.keeper()?;
    // An owner may hold the very lock that a flight's leader waits for, so it goes alone.
    if plan.owner.is_some() {
        return Ok(Arc::default());
    }
    let key = FlightKey {
        names: plan.sorted_names()?.clone(),
        value_type: TypeId::of::<T>(),
        fails_open,
    };
    Ok(plan.client.flights.get_or_insert(key, |flight| !flight.has_ended()))
}

/// Like [`Guard::protect`], but the work goes on without a lock, or with one that was lost through a
/// fault of the store. `max_hold` bounds it even then.
async fn protect_except_from_outage<T>(
    plan: &Plan,
    guard: Option<&Guard>,
    work: impl Future<Output = T>,
) -> Result<T, Error> {
    let taken_away = async {
        match OptionFuture::from(guard.map(|guard| guard.lost())).await {
            None | Some(Error::Lost { cause: Loss::Expired | Loss::Gone, .. }) => pending().await,
            Some(error) => error,
        }
    };
    let (name, end) = (plan.first_name()?, plan.max_hold.map(|limit| Moment::now() + limit));
    tokio::select! {
        biased;
        error = taken_away => Err(error),
        output = plan.client.until(end, work) => output?.ok_or_else(|| Error::Lost { name: name.to_string(), cause: Loss::MaxHold }),
    }
}
