//! Turns a request into a guard.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use crate::claim::check_name;
use crate::claim_handle::{ClaimHandle, ClaimHandles};
use crate::client::Client;
use crate::held::PerName;
use crate::keeper::{Outcome, WaitPolicy};
use crate::reentry::OwnedClaims;
use crate::store::Moment;
use crate::takeover::Takeover;
use crate::{Error, Guard, Mode, telemetry};

/// Everything that a [`Request`](crate::Request) has been told.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub client: Arc<Client>,
    pub owner: Option<Arc<OwnedClaims>>,
    names: Result<Names, Error>,
    pub mode: Mode,
    pub timeout: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub takeover_after: Option<Duration>,
}

#[derive(Clone, Debug)]
struct Names {
    first_given: Arc<str>,
    /// Everyone takes names in this order, so nobody holds one that an earlier waiter needs.
    sorted: PerName<Arc<str>>,
}

impl Names {
    fn new(names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let checked = names
            .into_iter()
            .map(|name| check_name(name.as_ref()).map(|()| Arc::from(name.as_ref())));
        let mut sorted: PerName<Arc<str>> = checked.collect::<Result<_, _>>()?;
        let first_given =
            sorted.first().ok_or_else(|| Error::Name("the list of names is empty".into()))?.clone();
        sorted.sort_unstable();
        sorted.dedup();
        Ok(Self { first_given, sorted })
    }
}

impl Plan {
    pub(crate) fn new(
        client: Arc<Client>,
        owner: Option<Arc<OwnedClaims>>,
        names: impl IntoIterator<Item: AsRef<str>>,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            client,
            owner,
            names: Names::new(names),
            mode: Mode::Exclusive,
            timeout,
            max_hold: None,
            takeover_after: None,
        }
    }

    /// The names in byte order, each once.
    pub(crate) fn sorted_names(&self) -> Result<&PerName<Arc<str>>, Error> {
        Ok(&self.names()?.sorted)
    }

    /// The name that stands for the request in messages.
    pub(crate) fn first_name(&self) -> Result<&Arc<str>, Error> {
        Ok(&self.names()?.first_given)
    }

    /// Refuses a shared lock for a `recipe` whose purpose is to keep others out.
    pub(crate) fn refuse_shared(&self, recipe: &str) -> Result<(), Error> {
        if self.mode == Mode::Shared {
            return Err(Error::Config(format!(
                "with shared(), every caller of {recipe} would run at once; leave it out, or use slots(n) to allow n"
            )));
        }
        Ok(())
    }

    /// The error for a lock that is still busy at the timeout.
    pub(crate) fn timed_out(&self, name: &str) -> Error {
        Error::TimedOut { name: name.into(), waited: self.timeout.unwrap_or_default() }
    }

    fn names(&self) -> Result<&Names, Error> {
        if self.mode == Mode::Slots(0) {
            return Err(Error::Config("slots(0) admits nobody; give at least 1".into()));
        }
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::Config(
                "max_hold is zero, which leaves no time to hold the lock".into(),
            ));
        }
        self.names.as_ref().map_err(Error::clone)
    }

    pub(crate) fn is_try(&self) -> bool {
        self.timeout == Some(Duration::ZERO)
    }

    /// When a wait that starts now is over.
    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.timeout.map(|timeout| Moment::now() + timeout)
    }

    pub(crate) fn acquire(&self) -> impl Future<Output = Result<Guard, Error>> {
        self.acquire_by(self.deadline())
    }

    pub(crate) async fn acquire_by(&self, deadline: Option<Moment>) -> Result<Guard, Error> {
        let names = self.names()?;
        let _waiting = telemetry::Waiting::start();
        let span = tracing::debug_span!("acquire", name = &*names.first_given, mode = %self.mode);
        loop {
            if let Some(guard) = self.acquire_once(names, deadline).instrument(span.clone()).await?
            {
                return Ok(guard);
            }
        }
    }

    /// Gives `None` if a grant was lost before the caller could see it, as in a paused process.
    async fn acquire_once(
        &self,
        names: &Names,
        deadline: Option<Moment>,
    ) -> Result<Option<Guard>, Error> {
        let (mut handles, mut window) = (ClaimHandles::default(), names.sorted.len());
        while let Some([name, rest @ ..]) = names.sorted.get(handles.0.len()..) {
            let (handle, free) =
                self.take(name, rest.get(..window).unwrap_or(rest), deadline).await?;
            // Trying about twice as many as were free keeps the wasted tries in proportion to the names.
            window = 2 * free.len() + 1;
            handles.0.push(handle);
            handles.0.extend(free.into_iter().map(Arc::new));
        }
        let grants = || handles.0.iter().map(|handle| &handle.grant);
        let first = grants().find(|grant| grant.claim.name == names.first_given);
        let Some(token) =
            first.map(|grant| grant.token).filter(|_| grants().all(|grant| grant.loss().is_none()))
        else {
            return Ok(None);
        };
        if let Some(max_hold) = self.max_hold {
            let end = Moment::now() + max_hold;
            handles.0.iter().for_each(|handle| handle.set_max_hold(end));
        }
        Ok(Some(Guard::new(token, handles)))
    }

    /// Gets one name, and in the same batch those of `rest` that are free, up to the first that is not.
    ///
    /// So a caller waits only for a name that sorts after all that it holds, which rules out a deadlock.
    async fn take(
        &self,
        name: &Arc<str>,
        rest: &[Arc<str>],
        deadline: Option<Moment>,
    ) -> Result<(Arc<ClaimHandle>, Vec<ClaimHandle>), Error> {
        if let Some(owner) = &self.owner {
            let entering =
                owner.enter(&self.client, name, self.mode, deadline, self.claim(name, deadline));
            return Ok((Box::pin(entering).await?, Vec::new()));
        }
        // Two callers with no time to wait could each get a part of their names, and both fail.
        let can_wait = !self.is_try() && deadline.is_none_or(|deadline| deadline > Moment::now());
        if !rest.is_empty() && can_wait && self.takeover_after.is_none() {
            let together = ClaimHandle::claim_together(
                &self.client,
                name,
                rest,
                self.mode,
                self.wait_policy(deadline),
            );
            match Box::pin(together).await? {
                (Outcome::Granted(handle), free) => return Ok((Arc::new(handle), free)),
                (Outcome::Busy, _) => return Err(self.timed_out(name)),
                (Outcome::ClaimAgain, _) => {}
            }
        }
        Ok((Arc::new(self.claim(name, deadline).await?), Vec::new()))
    }

    fn wait_policy(&self, deadline: Option<Moment>) -> WaitPolicy {
        match deadline {
            None => WaitPolicy::Forever,
            Some(_) if self.is_try() => WaitPolicy::Never,
            Some(deadline) => WaitPolicy::Until(deadline),
        }
    }

    /// Gets one name from the store.
    async fn claim(&self, name: &Arc<str>, deadline: Option<Moment>) -> Result<ClaimHandle, Error> {
        let wait = self.wait_policy(deadline);
        loop {
            let claimed = match self.takeover_after {
                Some(age) => {
                    let takeover = Takeover { client: &self.client, name, mode: self.mode, age };
                    Box::pin(takeover.claim(wait)).await?
                }
                None => ClaimHandle::claim(&self.client, name, self.mode, wait, None).await?,
            };
            match claimed {
                Outcome::Granted(handle) => return Ok(handle),
                Outcome::Busy => return Err(self.timed_out(name)),
                Outcome::ClaimAgain => {}
            }
        }
    }
}
