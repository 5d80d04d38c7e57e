//! The task that connects the keeper to its callers, its store and the clock.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::coop;
use tokio::time::{sleep, timeout};

use super::answers::Answers;
use super::message::Message;
use super::requests::{Batch, RenewalCall};
use super::state::Keeper;
use super::sweeps::{CLOSING_SWEEP_TIMEOUT, SWEEP_TIMEOUT, Sweeps};
use crate::runtime::Runtime;
use crate::store::{MAX_BATCH, MAX_IN_FLIGHT, Moment, State, StoreError, Wake};
use crate::time_limit::{REQUEST_TIMEOUT, timed, within};
use crate::{DistributedLock, Error, Loss, telemetry};

type Store = Arc<dyn DistributedLock>;

pub(super) struct Driver {
    keeper: Keeper,
    inbox: UnboundedReceiver<Message>,
    /// The calls to the store that are under way.
    calls: FuturesUnordered<BoxFuture<'static, Event>>,
    sweeps: Sweeps,
    panic: Arc<OnceLock<Error>>,
}

enum Event {
    Applied(Batch, Answers),
    Renewed(RenewalCall, Answers),
    /// The renewal has had its time, but is logging in. The future is the rest of it.
    RenewalOverdue(RenewalCall, BoxFuture<'static, Event>),
    WakeUp(Wake),
    Swept {
        started: Moment,
    },
}

/// Owns a driver for as long as its runtime does. It is empty once the driver has finished.
struct Task {
    driver: Option<Driver>,
    can_move: bool,
}

impl Drop for Task {
    /// A driver is still here only if it ran on a test's runtime, which has ended.
    fn drop(&mut self) {
        let Some(mut driver) = self.driver.take() else { return };
        if self.can_move {
            let runtime = driver.keeper.runtime.without_caller();
            runtime.spawn(Self { driver: Some(driver), can_move: false }.run());
        } else {
            driver.keeper.abandon(Loss::Closed);
        }
    }
}

impl Task {
    async fn run(mut self) {
        if let Some(driver) = &mut self.driver {
            driver.run().await;
        }
        self.driver = None;
    }
}

impl Driver {
    pub(super) fn new(
        store: Store,
        runtime: Runtime,
        inbox: UnboundedReceiver<Message>,
        panic: Arc<OnceLock<Error>>,
    ) -> Self {
        let calls = FuturesUnordered::from_iter([changed(store.clone()).boxed()]);
        let keeper = Keeper::new(store, runtime, Moment::now());
        Self { sweeps: Sweeps::new(keeper.lease, keeper.now), keeper, inbox, calls, panic }
    }

    /// Starts the task. If it runs on a test's runtime and `can_move`, it goes on on the I/O thread
    /// when that runtime ends. That needs a store with no sockets or timers.
    pub(super) fn spawn(self, can_move: bool) {
        self.keeper.runtime.spawn(Task { driver: Some(self), can_move }.run());
    }

    /// Runs until the client is closed, or dropped with all its guards, or something panics.
    async fn run(&mut self) {
        if let Err(panic) = AssertUnwindSafe(self.serve()).catch_unwind().await {
            self.fail(Error::panicked(self.keeper.address.clone(), &*panic));
        }
        // This also follows a panic, or a ZooKeeper session would keep its locks for ever.
        if let Err(panic) = AssertUnwindSafe(self.close_store()).catch_unwind().await {
            self.fail(Error::panicked(self.keeper.address.clone(), &*panic));
        }
        self.inbox.close();
        while let Some(message) = self.inbox.recv().await {
            self.keeper.receive(message);
        }
        let closing = self.keeper.close();
        let result = self.panic.get().cloned().map_or(closing.result.clone(), Err);
        closing.replies.drain(..).for_each(|reply| _ = reply.send(result.clone()));
    }

    /// The error is set first, since callers look for it when their replies are dropped.
    fn fail(&mut self, error: Error) {
        tracing::error!(%error, "the lock client has stopped");
        let _ = self.panic.set(error);
        self.keeper.abandon(Loss::Panicked);
        self.keeper.close();
    }

    async fn serve(&mut self) {
        let (mut timer, mut timer_at) = (pin!(sleep(Duration::ZERO)), None);
        let mut has_callers = true;
        loop {
            self.start_calls();
            if self.keeper.is_done() {
                return;
            }
            let next = self.keeper.next_alarm().into_iter().chain(self.sweeps.next).min();
            if next != timer_at {
                timer_at = next;
                next.inspect(|at| timer.as_mut().reset(at.instant()));
            }
            tokio::select! {
                biased;
                Some(event) = self.calls.next() => {
                    self.keeper.tick(Moment::now());
                    self.handle(event);
                }
                () = &mut timer, if timer_at.is_some() => {
                    timer_at = None;
                    self.keeper.tick(Moment::now());
                }
                message = self.inbox.recv(), if has_callers => {
                    self.keeper.tick(Moment::now());
                    match message {
                        Some(message) => self.keeper.receive(message),
                        None => (has_callers, _) = (false, self.keeper.close()),
                    }
                }
            }
            // Other clients share the thread, even if this one's store answers at once.
            coop::consume_budget().await;
            self.keeper.tick(Moment::now());
            // The messages that have arrived meanwhile go into the same batch.
            for _ in 0..MAX_BATCH * MAX_IN_FLIGHT {
                let Ok(message) = self.inbox.try_recv() else { break };
                self.keeper.receive(message);
            }
        }
    }

    fn start_calls(&mut self) {
        let Self { keeper, calls, sweeps, .. } = self;
        if !keeper.records.is_empty() {
            sweeps.note_activity(keeper.now);
        }
        while let Some(call) = keeper.next_renewal() {
            calls.push(renew(keeper.store.clone(), call).boxed());
        }
        while let Some(batch) = keeper.next_batch() {
            calls.push(apply(keeper.store.clone(), batch).boxed());
        }
        if sweeps.start_if_due(keeper.now) {
            calls.push(sweep(keeper.store.clone()).boxed());
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Applied(batch, answers) => self.keeper.batch_answered(batch, answers),
            Event::Renewed(call, answers) => self.keeper.renewal_answered(&call, answers),
            Event::RenewalOverdue(call, rest) => {
                self.keeper.renewal_overdue(&call);
                self.calls.push(rest);
            }
            Event::WakeUp(wake) => {
                self.keeper.wake(wake);
                self.calls.push(changed(self.keeper.store.clone()).boxed());
            }
            Event::Swept { started } => self.sweeps.finished(started, self.keeper.now),
        }
    }

    async fn close_store(&mut self) {
        self.calls.clear();
        let Keeper { store, observations, .. } = &self.keeper;
        // Where every client is short-lived, this is the only sweep that ever runs.
        if !self.sweeps.has_swept && observations.values().any(|seen| seen.is_working()) {
            let _ = timeout(CLOSING_SWEEP_TIMEOUT, store.sweep()).await;
        }
        let _ = timeout(REQUEST_TIMEOUT, store.close()).await;
    }
}

async fn apply(store: Store, batch: Batch) -> Event {
    let outcome = timed(REQUEST_TIMEOUT, store.apply(&batch.ops)).await;
    let answers = answers(batch.ops.len(), outcome);
    Event::Applied(batch, answers)
}

async fn renew(store: Store, call: RenewalCall) -> Event {
    let (limit, overdue) = (store.config().request_timeout(), call.clone());
    let mut renewing = async move {
        let outcome = timed(limit, store.renew(&call.claims)).await;
        let answers = answers(call.claims.len(), outcome);
        Event::Renewed(call, answers)
    }
    .boxed();
    // `timed` leaves out the time of a login, and this timeout does not. If it fires first, the
    // call goes on while its claims are also sent in a new call.
    let in_time = timeout(limit, &mut renewing).await;
    in_time.unwrap_or(Event::RenewalOverdue(overdue, renewing))
}

async fn changed(store: Store) -> Event {
    Event::WakeUp(store.changed().await)
}

async fn sweep(store: Store) -> Event {
    let started = Moment::now();
    if let Ok(Err(error)) = within(SWEEP_TIMEOUT, store.sweep()).await {
        telemetry::sweep_failed(store.config(), &error);
    }
    Event::Swept { started }
}

/// Makes sure that there is one result for each of `count` requests.
fn answers(
    count: usize,
    (outcome, took): (Result<Vec<Result<State, StoreError>>, StoreError>, Duration),
) -> Answers {
    let miscounted =
        || StoreError::Unfit("the backend must give one result for each request".into());
    let results = match outcome {
        Ok(results) if results.len() == count => results,
        Ok(_) => vec![Err(miscounted()); count],
        Err(error) => vec![Err(error); count],
    };
    Answers { results, took }
}
