//! The task that connects the keeper to its callers, its store and the clock.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::{Keeper, Message};
use crate::DistributedLock;
use crate::store::{Claim, MAX_BATCH, MAX_IN_FLIGHT, Moment, Op, State, StoreError};
use crate::time_limit::{REQUEST_TIMEOUT, within};

const RENEWALS_IN_FLIGHT: usize = 2;

/// Runs until the client is closed, or dropped with all its guards, and its claims are withdrawn.
pub(crate) async fn run(store: Arc<dyn DistributedLock>, mut inbox: UnboundedReceiver<Message>) {
    let mut keeper = Keeper::new(store.config(), Moment::now());
    serve(&mut keeper, &*store, &mut inbox).await;
    let _ = timeout(REQUEST_TIMEOUT, store.close()).await;
    inbox.close();
    while let Some(message) = inbox.recv().await {
        keeper.receive(message);
    }
    let closing = keeper.close();
    for reply in closing.replies.drain(..) {
        let _ = reply.send(closing.result.clone());
    }
}

async fn serve(
    keeper: &mut Keeper,
    store: &dyn DistributedLock,
    inbox: &mut UnboundedReceiver<Message>,
) {
    let (mut batches, mut renewals) = (Vec::new(), Vec::new());
    let mut changed = store.changed();
    let (mut timer, mut timer_at) = (pin!(sleep(Duration::ZERO)), None);
    let mut open = true;

    while !keeper.is_done() {
        while renewals.len() < RENEWALS_IN_FLIGHT
            && let Some(claims) = keeper.next_renewal()
        {
            renewals.push(Box::pin(renew(store, claims)));
        }
        while let Some(ops) = keeper.next_batch() {
            batches.push(Box::pin(apply(store, ops)));
        }
        if keeper.next_alarm() != timer_at {
            timer_at = keeper.next_alarm();
            timer_at.inspect(|at| timer.as_mut().reset(at.instant()));
        }

        tokio::select! {
            biased;
            call = first_done(&mut renewals) => {
                keeper.tick(Moment::now());
                keeper.renewed(&call.requests, call.sent, call.results);
            }
            call = first_done(&mut batches) => {
                keeper.tick(Moment::now());
                keeper.applied(&call.requests, call.sent, call.results);
            }
            () = &mut timer, if timer_at.is_some() => {
                timer_at = None;
                keeper.tick(Moment::now());
            }
            wake = &mut changed => {
                changed = store.changed();
                keeper.tick(Moment::now());
                keeper.wake(wake);
            }
            message = inbox.recv(), if open => {
                // The callers that are about to speak get into the same batch.
                tokio::task::yield_now().await;
                keeper.tick(Moment::now());
                open = message.is_some();
                let more = std::iter::from_fn(|| inbox.try_recv().ok()).take(MAX_BATCH * MAX_IN_FLIGHT);
                message.into_iter().chain(more).for_each(|message| keeper.receive(message));
                if !open {
                    keeper.close();
                }
            }
        }
    }
}

/// Takes out the first call that finishes.
///
/// `FuturesUnordered` would wake this task once more for each call, and with it a second thread.
async fn first_done<F: Future>(calls: &mut Vec<Pin<Box<F>>>) -> F::Output {
    poll_fn(|task| {
        for (place, call) in calls.iter_mut().enumerate() {
            if let Poll::Ready(output) = call.as_mut().poll(task) {
                calls.remove(place);
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}

/// A finished call to the store, with one result for each request.
struct Call<T> {
    requests: Vec<T>,
    sent: Moment,
    results: Vec<Result<State, StoreError>>,
}

impl<T> Call<T> {
    fn new(
        requests: Vec<T>,
        sent: Moment,
        results: Result<Vec<Result<State, StoreError>>, StoreError>,
    ) -> Self {
        let results = match results {
            Ok(results) if results.len() == requests.len() => results,
            Ok(_) => vec![
                Err(StoreError::Unfit(
                    "the backend must give one result for each request".into()
                ));
                requests.len()
            ],
            Err(error) => vec![Err(error); requests.len()],
        };
        Self { requests, sent, results }
    }
}

async fn apply(store: &dyn DistributedLock, ops: Vec<Op>) -> Call<Op> {
    let sent = Moment::now();
    let results = within(REQUEST_TIMEOUT, store.apply(&ops)).await;
    Call::new(ops, sent, results)
}

async fn renew(store: &dyn DistributedLock, claims: Vec<Claim>) -> Call<Claim> {
    let sent = Moment::now();
    let results = within(store.config().request_timeout(), store.renew(&claims)).await;
    Call::new(claims, sent, results)
}
