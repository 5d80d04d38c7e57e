//! A store in memory that behaves as a remote one does: it has shards, a link and a login.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Claim, Limits, Op, Page, Partition, State, StoreError, Target, Wake, login_step,
};
use lock_core::{Config, DistributedLock, MemoryStore, Queue};
use tokio::time::{Instant, sleep};

/// A name's first byte is its shard.
pub(crate) struct Remote {
    pub memory: MemoryStore,
    pub link: Link,
}

#[derive(Clone, Default)]
pub(crate) struct Link(Arc<Mutex<LinkState>>);

#[derive(Default)]
pub(crate) struct LinkState {
    pub limits: Limits,
    pub most_claims: Option<usize>,
    pub round_trip: Duration,
    /// How long the next call spends logging in.
    pub next_login: Duration,
    pub hung_shard: Option<char>,
    pub error: Option<StoreError>,
    /// The method that panics.
    pub buggy: Option<&'static str>,
    pub cannot_notify: bool,
    /// Whether `apply` refuses everything, while renewals go on.
    pub is_paused: bool,
    /// When each call began, and to which method.
    pub calls: Vec<(&'static str, Instant)>,
    pub calls_finished: usize,
}

impl Link {
    pub(crate) fn state(&self) -> MutexGuard<'_, LinkState> {
        self.0.lock().unwrap()
    }

    pub(crate) fn calls_to(&self, method: &str) -> Vec<Instant> {
        self.state().calls.iter().filter(|call| call.0 == method).map(|call| call.1).collect()
    }
}

impl Remote {
    pub(crate) fn new(options: &str) -> Self {
        let memory = MemoryStore::new().client(format!("memory://?{options}")).unwrap();
        Self { memory, link: Link::default() }
    }

    async fn call<'a, T>(
        &self,
        method: &'static str,
        mut names: impl Iterator<Item = &'a str>,
        request: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let (login, delay, hangs, panics, error) = {
            let mut link = self.link.state();
            link.calls.push((method, Instant::now()));
            let hangs = link.hung_shard.is_some_and(|shard| names.any(|it| it.starts_with(shard)));
            let login = std::mem::take(&mut link.next_login);
            (login, link.round_trip / 2, hangs, link.buggy == Some(method), link.error.clone())
        };
        assert!(!panics, "{method} has a bug");
        if !login.is_zero() {
            login_step(sleep(login)).await?;
        }
        if hangs {
            pending::<()>().await;
        }
        error.map_or(Ok(()), Err)?;
        travel(delay).await;
        let reply = request.await;
        travel(delay).await;
        self.link.state().calls_finished += 1;
        Ok(reply)
    }

    fn answers(&self, count: usize, reply: Result<Answers, StoreError>) -> Answers {
        let polls = self.link.state().cannot_notify;
        let answers = reply.unwrap_or_else(|error| vec![Err(error); count]).into_iter();
        let adapt = |state| match state {
            State::Waiting { until, .. } if polls => State::Polling { until, ahead: 1 },
            state => state,
        };
        answers.map(|answer| answer.map(adapt)).collect()
    }
}

type Answers = Vec<Result<State, StoreError>>;

async fn travel(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

#[async_trait]
impl DistributedLock for Remote {
    fn config(&self) -> &Config {
        self.memory.config()
    }

    fn limits(&self) -> Limits {
        self.link.state().limits
    }

    fn partition(&self, name: &str) -> Partition {
        Partition(name.as_bytes()[0].into())
    }

    fn check_capacity(&self, claims: usize, _: usize) -> Result<(), StoreError> {
        match self.link.state().most_claims {
            Some(most) if claims > most => Err(StoreError::Full("the session is full".into())),
            _ => Ok(()),
        }
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.call("connect", [].into_iter(), async {}).await
    }

    async fn apply(&self, ops: &[Op]) -> Answers {
        assert!(ops.len() <= self.limits().batch_size);
        if self.link.state().is_paused {
            return vec![Err(StoreError::Paused(Duration::from_secs(1))); ops.len()];
        }
        let names = ops.iter().map(|op| &*op.claim().name);
        self.answers(ops.len(), self.call("apply", names, self.memory.apply(ops)).await)
    }

    async fn renew(&self, claims: &[Claim]) -> Answers {
        assert!(claims.len() <= self.limits().batch_size);
        let names = claims.iter().map(|claim| &*claim.name);
        self.answers(claims.len(), self.call("renew", names, self.memory.renew(claims)).await)
    }

    async fn changed(&self) -> Wake {
        if self.link.state().cannot_notify { pending().await } else { self.memory.changed().await }
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        self.call("inspect", [name].into_iter(), self.memory.inspect(name)).await?
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.memory.list(prefix, cursor).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        self.memory.revoke(name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.memory.stamp(name, keep).await
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        self.memory.stamped(name).await
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.call("sweep", [].into_iter(), async {}).await
    }

    async fn close(&self) {
        let _ = self.call("close", [].into_iter(), async {}).await;
    }
}

/// A client with the default options, the link to its store, and a direct client of that store.
pub(crate) fn connect() -> (lock_core::Locks, Link, lock_core::Locks) {
    let remote = Remote::new("");
    let (link, direct) = (remote.link.clone(), remote.memory.clone());
    (lock_core::Locks::new(remote), link, lock_core::Locks::new(direct))
}
