//! One client's way to the store. It loses, repeats, delays and reorders what it carries.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use futures_util::FutureExt;
use lock_core::store::{Claim, Op, Page, State, StoreError, Target, Wake};
use lock_core::{Config, DistributedLock, MemoryStore, Queue};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};

use crate::world::{LEASE, PROMPT, TAKEOVER_AGE, Weather, World};

/// The longest that anything is on its way.
pub(crate) const LATEST: Duration = Duration::from_secs(6);

type Answers = Vec<Result<State, StoreError>>;

pub(crate) struct Network {
    world: Arc<World>,
    client: usize,
    store: Arc<MemoryStore>,
    dice: Mutex<Dice>,
    hint: UnboundedSender<Wake>,
    hints: tokio::sync::Mutex<UnboundedReceiver<Wake>>,
}

/// What becomes of one message and its reply.
#[derive(Debug)]
struct Fate {
    /// When each copy arrives.
    arrivals: Vec<Duration>,
    /// How long the reply to the first takes, if it comes.
    reply: Option<Duration>,
    /// Whether a failure is silent.
    hangs: bool,
}

struct Dice {
    rng: Rng,
    last_fault: Instant,
    outage_ends: Instant,
}

impl Dice {
    fn roll(&mut self, world: &World) -> Fate {
        let (rng, now) = (&mut self.rng, Instant::now());
        let mut short = || Duration::from_millis(rng.u64(..8).saturating_sub(2));
        let mut fate = Fate { arrivals: vec![short()], reply: Some(short()), hangs: false };
        let long = Duration::from_millis(rng.u64(..LATEST.as_millis() as u64) >> rng.u8(..4));
        let fault = match world.weather {
            Weather::Showers if now > self.last_fault + PROMPT => rng.u8(..6),
            Weather::Storm if now < world.storm_ends => {
                fate.hangs = rng.u8(..4) == 0;
                if now < self.outage_ends { 0 } else { rng.u8(..24) }
            }
            _ => return fate,
        };
        match (fault, world.weather) {
            (0, _) => (fate.arrivals, fate.reply) = (Vec::new(), None),
            (1, _) => fate.reply = None,
            (2, Weather::Storm) => (fate.arrivals, fate.reply) = (vec![long], None),
            (3, Weather::Storm) => fate.arrivals = vec![long],
            (4, Weather::Storm) => fate.reply = Some(long),
            (5, Weather::Storm) => fate.arrivals.push(fate.arrivals[0] + long + PROMPT),
            (6, Weather::Storm) => self.outage_ends = now + long,
            _ => return fate,
        }
        self.last_fault = now;
        fate
    }
}

impl Network {
    pub(crate) fn new(world: Arc<World>, client: usize, rng: Rng) -> Self {
        let dice = Dice { rng, last_fault: Instant::now() - LEASE, outage_ends: Instant::now() };
        let ((hint, hints), store) = (unbounded_channel(), Arc::new(world.store.clone()));
        Self { world, client, store, dice: dice.into(), hint, hints: hints.into() }
    }

    fn roll(&self) -> Fate {
        self.dice.lock().unwrap().roll(&self.world)
    }

    /// Each copy of a request travels by itself, so it arrives even if the call is dropped.
    async fn carry<T: Send + 'static>(
        &self,
        request: impl Fn(&MemoryStore) -> Option<T> + Clone + Send + 'static,
    ) -> Result<T, StoreError> {
        let fate = self.roll();
        self.world.past().requests += 1;
        self.world.stepped.notify_waiters();
        let send = |&delay: &Duration| {
            let (world, store, request) = (self.world.clone(), self.store.clone(), request.clone());
            tokio::spawn(async move {
                sleep(delay).await;
                let reply = request(&store);
                world.check_trust();
                world.stepped.notify_waiters();
                reply
            })
        };
        let copies: Vec<_> = fate.arrivals.iter().map(send).collect();
        let reply = match (copies.into_iter().next(), fate.reply) {
            (Some(first), Some(delay)) => {
                let reply = first.await.unwrap().unwrap();
                sleep(delay).await;
                Ok(reply)
            }
            _ if fate.hangs => pending().await,
            _ => {
                // Outside a storm, no request is still on its way when its call has failed.
                sleep(Duration::from_millis(6)).await;
                Err(StoreError::Unavailable("the connection broke".into()))
            }
        };
        self.world.stepped.notify_waiters();
        reply
    }

    fn heard<'a>(
        &self,
        requests: impl ExactSizeIterator<Item = (&'a str, &'a Claim)>,
        reply: Result<Answers, StoreError>,
    ) -> Answers {
        let answers = reply.unwrap_or_else(|error| vec![Err(error); requests.len()]);
        for ((verb, Claim { name, .. }), answer) in requests.zip(&answers) {
            let said = match answer {
                Ok(State::Held { .. }) => "Held".into(),
                Ok(State::Waiting { .. }) => "Waiting".into(),
                Ok(State::Behind { .. }) => "Behind".into(),
                Ok(state) => format!("{state:?}"),
                Err(error) => error.to_string(),
            };
            if matches!(answer, Ok(State::Busy | State::Waiting { .. } | State::Behind { .. })) {
                self.world
                    .past()
                    .heard_busy
                    .insert((self.client, name.to_string()), Instant::now());
            }
            self.world.log(format!("client {}: {verb} {name}: {said}", self.client));
        }
        answers
    }
}

#[async_trait]
impl DistributedLock for Network {
    fn config(&self) -> &Config {
        self.store.config()
    }

    async fn connect(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn apply(&self, ops: &[Op]) -> Answers {
        let sent = ops.to_vec();
        let reply = self.carry(move |store| store.apply(&sent).now_or_never()).await;
        let verb = |op: &Op| match op {
            Op::Join(_) => "join",
            Op::Try(_) => "try",
            Op::Check(_) => "check",
            Op::Withdraw(_) => "withdraw",
        };
        self.heard(ops.iter().map(|op| (verb(op), op.claim())), reply)
    }

    async fn renew(&self, claims: &[Claim]) -> Answers {
        let sent = claims.to_vec();
        let reply = self.carry(move |store| store.renew(&sent).now_or_never()).await;
        self.heard(claims.iter().map(|claim| ("renew", claim)), reply)
    }

    async fn changed(&self) -> Wake {
        let mut hints = self.hints.lock().await;
        loop {
            let wake = tokio::select! {
                biased;
                Some(wake) = hints.recv() => return wake,
                wake = self.store.changed() => wake,
            };
            let fate = self.roll();
            // The connection for hints broke after this one, and came back.
            let reconnects = fate.reply.is_none().then_some(Wake::All);
            for delay in fate.arrivals {
                let (hint, wake) = (self.hint.clone(), reconnects.clone().unwrap_or(wake.clone()));
                tokio::spawn(sleep(delay).map(move |()| hint.send(wake)));
            }
        }
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        let name = name.to_owned();
        self.carry(move |store| store.inspect(&name).now_or_never()).await?
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        let (world, name) = (self.world.clone(), name.to_owned());
        self.carry(move |store| {
            let Target::Token(token) = target else { return None };
            let age = world.holder(&name, token).and_then(|holder| holder.held_for);
            let overdue = age.is_none_or(|age| age >= TAKEOVER_AGE);
            world.expect(overdue, || format!("{token} is revoked after only {age:?}"));
            store.revoke(&name, target).now_or_never()
        })
        .await?
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.store.list(prefix, cursor).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.store.stamp(name, keep).await
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        self.store.stamped(name).await
    }
}
