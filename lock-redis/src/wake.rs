//! Hears which claims are worth a check, on this client's own channel.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use lock_core::store::{StoreError, Wake};
use redis::aio::{PubSubSink, PubSubStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::client::Client;
use crate::error::{explain, silent};
use crate::settings::Address;

/// How often a waiter asks when no message will come.
const POLL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_millis(2500);
const ID_DIGITS: usize = 32;

pub(crate) struct Wakes {
    listener: Mutex<Listener>,
    subscribed: AtomicBool,
    started: Instant,
}

struct Listener {
    subscription: Option<Subscription>,
    next_try: Instant,
    tries: usize,
}

struct Subscription {
    address: Address,
    sink: PubSubSink,
    stream: PubSubStream,
}

impl Wakes {
    pub(crate) fn new() -> Self {
        let started = Instant::now();
        let listener = Mutex::new(Listener { subscription: None, next_try: started, tries: 0 });
        Self { listener, subscribed: AtomicBool::new(false), started }
    }

    /// When to check a waiter whose queue cannot move unannounced before `due`, if that is known.
    pub(crate) fn recheck(&self, due: Option<Duration>) -> Duration {
        // All polls fall on the same beat, so that they share a batch.
        let phase = || (self.started.elapsed().as_micros() % POLL.as_micros()) as u64;
        due.filter(|_| self.subscribed.load(Relaxed))
            .unwrap_or_else(|| POLL - Duration::from_micros(phase()))
    }

    pub(crate) async fn next(&self, client: &Client) -> Wake {
        let mut listener = self.listener.lock().await;
        if let Some(subscription) = &mut listener.subscription {
            if let Some(wake) = subscription.next(client).await {
                return wake;
            }
            tracing::debug!(server = %subscription.address, "the subscription broke");
            listener.subscription = None;
        } else {
            listener.subscribe(client).await;
        }
        self.subscribed.store(listener.subscription.is_some(), Relaxed);
        Wake::All
    }

    pub(crate) fn close(&self) {
        // If it is locked, the pending call that holds it is about to be dropped with the store.
        if let Ok(mut listener) = self.listener.try_lock() {
            listener.subscription = None;
            self.subscribed.store(false, Relaxed);
        }
    }
}

impl Listener {
    async fn subscribe(&mut self, client: &Client) {
        while self.subscription.is_none() {
            if Instant::now() < self.next_try {
                sleep_until(self.next_try).await;
            }
            self.next_try = Instant::now() + RETRY;
            self.tries = self.tries.wrapping_add(1);
            match timeout(PATIENCE, Subscription::open(client, self.tries)).await {
                Ok(Ok(subscription)) => self.subscription = Some(subscription),
                Ok(Err(StoreError::Denied(cause))) => {
                    tracing::debug!(%cause, "cannot subscribe, so waiters poll");
                    self.next_try += client.settings.config.lease();
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }
    }
}

impl Subscription {
    /// A Cluster passes each message to every node, so any will do, and each try takes the next.
    async fn open(client: &Client, turn: usize) -> Result<Self, StoreError> {
        let primaries = client.topology.primaries().await?;
        let node = turn.checked_rem(primaries.len()).and_then(|turn| primaries.get(turn));
        let address = node.ok_or_else(silent)?.address.clone();
        let (mut sink, stream) = client.settings.dial_subscriber(&address).await?.split();
        sink.subscribe(client.keys.channel(&client.id)).await.map_err(explain)?;
        Ok(Self { address, sink, stream })
    }

    /// The next message, or `None` once the connection is of no more use.
    async fn next(&mut self, client: &Client) -> Option<Wake> {
        let config = &client.settings.config;
        let watchdog = async {
            loop {
                tokio::time::sleep((config.lease() / 3).max(RETRY)).await;
                // Even a refusal shows that the connection works, so `PING` needs no right.
                let alive = match timeout(PATIENCE, self.sink.ping::<redis::Value>()).await {
                    Ok(reply) => reply.err().is_none_or(|error| error.code().is_some()),
                    Err(_) => false,
                };
                if !alive || !client.topology.is_primary(&self.address) {
                    break;
                }
            }
        };
        let message = tokio::select! {
            message = self.stream.next() => message?,
            () = watchdog => return None,
        };
        let ids = message.get_payload_bytes().chunks(ID_DIGITS);
        Some(Wake::Claims(ids.filter_map(|id| str::from_utf8(id).ok()?.parse().ok()).collect()))
    }
}
