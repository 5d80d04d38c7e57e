//! The history checker's workload: tasks that take locks in every way, until the cue.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::time::Duration;

use fastrand::Rng;
use fencelock::{Error, Locks};
use futures_util::future::join_all;
use lock_tests::history::{BRISK, SLOW};
use lock_tests::worker::{Access, Grant, Report, now};
use tokio::time::{sleep, timeout};

use crate::{STEP, cued};

/// One turn of a task.
pub struct Turn {
    pub names: Vec<String>,
    pub access: Access,
    pub wait: Wait,
    asked: Duration,
    hold: Duration,
    /// Whether it ends by `release` rather than by a drop.
    releases: bool,
}

pub enum Wait {
    Forever,
    Never,
    /// The future is dropped after so long, which is about when its grant arrives.
    Cancel(Duration),
}

/// A lock under test.
pub trait Lock {
    /// Takes the turn's names and, if it gets them, lets [`work`] hold them.
    async fn take(&self, worker: usize, turn: &Turn) -> Result<(), Error>;
}

#[derive(Clone, Copy)]
enum Task {
    Mutexes,
    /// Mutexes that are often free, so that queues come and go and batches have many names.
    Rows,
    Pages,
    Pool,
    Slow(&'static str),
}

pub async fn contend(lock: &impl Lock, worker: usize, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mix = [(Task::Mutexes, 2), (Task::Rows, 6), (Task::Pages, 2), (Task::Pool, 2)];
    let brisk = mix.into_iter().flat_map(|(task, count)| repeat_n(task, count));
    let tasks = brisk.chain(SLOW.map(Task::Slow)).map(|task| {
        let mut rng = rng.fork();
        async move {
            while !cued() {
                match lock.take(worker, &task.turn(&mut rng)).await {
                    Ok(()) | Err(Error::TimedOut { .. }) => {}
                    Err(Error::Unavailable { .. } | Error::Lost { .. }) => {}
                    Err(error) => Report::Failed(error.to_string()).send(),
                }
                sleep(Duration::from_millis(rng.u64(..30))).await;
            }
        }
    });
    join_all(tasks).await;
}

impl Task {
    fn turn(self, rng: &mut Rng) -> Turn {
        let [mutexes @ .., pages, pool] = BRISK;
        let row = format!("row-{}", rng.u8(..40));
        let (names, access, longest) = match self {
            Self::Mutexes => {
                // Several names come in any order, and may repeat.
                let count = if rng.u8(..4) == 0 { 3 } else { 1 };
                ((0..count).filter_map(|_| rng.choice(mutexes)).collect(), Access::Exclusive, 3)
            }
            Self::Rows => (vec![row.as_str()], Access::Exclusive, 3),
            Self::Pages if rng.u8(..4) == 0 => (vec![pages], Access::Exclusive, 3),
            Self::Pages => (vec![pages], Access::Shared, 15),
            Self::Pool => (vec![pool], Access::Slots(3), 30),
            Self::Slow(name) => (vec![name], Access::Exclusive, 3000),
        };
        let wait = match rng.u8(..10) {
            0 => Wait::Never,
            1 => Wait::Cancel(Duration::from_millis(rng.u64(..5))),
            _ => Wait::Forever,
        };
        let hold = Duration::from_millis(rng.u64(..longest));
        let names = names.into_iter().map(String::from).collect();
        Turn { names, access, wait, asked: now(), hold, releases: rng.bool() }
    }
}

/// Checks the lock and then writes, over and over. A fault between the two makes a stale write.
pub async fn work(
    worker: usize,
    turn: &Turn,
    tokens: BTreeMap<&str, u64>,
    is_held: impl Fn() -> bool,
) {
    let (access, asked, from) = (turn.access, turn.asked, now());
    let grant = |(name, token): (&str, u64)| Grant {
        worker,
        name: name.into(),
        access,
        token,
        asked,
        from,
    };
    let grants: Vec<Grant> = tokens.into_iter().map(grant).collect();
    loop {
        let at = now();
        if !is_held() {
            return Report::Lost.send();
        }
        grants.iter().for_each(|grant| Report::Held(grant.clone(), at).send());
        let left = (from + turn.hold).saturating_sub(at);
        if left.is_zero() || cued() {
            return;
        }
        sleep(left.min(STEP)).await;
        if access == Access::Exclusive {
            grants.iter().for_each(|grant| Report::Write(grant.clone()).send());
        }
    }
}

impl Lock for Locks {
    async fn take(&self, worker: usize, turn: &Turn) -> Result<(), Error> {
        let request = self.lock_all(&turn.names);
        let request = match turn.access {
            Access::Exclusive => request,
            Access::Shared => request.shared(),
            Access::Slots(slots) => request.slots(slots),
        };
        let guard = match turn.wait {
            Wait::Forever => request.await?,
            Wait::Never => request.timeout(Duration::ZERO).await?,
            Wait::Cancel(patience) => match timeout(patience, request).await {
                Ok(guard) => guard?,
                Err(_) => return Ok(()),
            },
        };
        let token = |name| (name, guard.token_of(name).expect("a token per name").into());
        work(worker, turn, turn.names.iter().map(String::as_str).map(token).collect(), || {
            guard.is_held()
        })
        .await;
        if turn.releases { guard.release().await } else { Ok(()) }
    }
}
