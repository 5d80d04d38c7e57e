//! The history checker's workload: tasks that take locks in every way, until the cue.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::time::Duration;

use fastrand::Rng;
use fencelock::Error;
use futures_util::future::join_all;
use lock_tests::history::{BRISK, SLOW};
use lock_tests::worker::{Access, Grant, Report, now};
use tokio::time::sleep;

use crate::{STEP, cued};

/// One turn of a task.
pub struct Turn {
    pub names: Vec<String>,
    pub access: Access,
    pub way: Way,
    asked: Duration,
    hold: Duration,
    /// Whether it ends by `release` rather than by a drop.
    pub releases: bool,
}

/// How a turn asks for its names. The last four take one name, exclusively.
pub enum Way {
    Wait,
    Try,
    /// The future is dropped after so long, which is about when its grant arrives.
    Cancel(Duration),
    Reenter,
    SingleFlight,
    Cooldown,
    Lead,
}

/// A lock under test.
pub trait Lock {
    /// Takes the turn's names and, if it gets them, lets [`work`] hold them.
    async fn take(&self, worker: usize, turn: &Turn) -> Result<(), Error>;
}

#[derive(Clone, Copy)]
pub enum Task {
    Mutexes,
    /// Mutexes that are often free, so that queues come and go and batches have many names.
    Rows,
    Pages,
    Pool,
    /// Holds for up to one and a half of this lease.
    Slow(&'static str, Duration),
    /// Leads until the cue.
    Leader(&'static str),
}

pub async fn contend(
    lock: &impl Lock,
    worker: usize,
    seed: u64,
    tasks: impl IntoIterator<Item = Task>,
) {
    let mut rng = Rng::with_seed(seed);
    let tasks = tasks.into_iter().map(|task| {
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
    /// The tasks of one of the history checker's workers.
    pub fn mix(lease: Duration) -> impl Iterator<Item = Self> {
        let brisk = [(Self::Mutexes, 2), (Self::Rows, 6), (Self::Pages, 2), (Self::Pool, 2)];
        brisk
            .into_iter()
            .flat_map(|(task, count)| repeat_n(task, count))
            .chain(SLOW.map(|name| Self::Slow(name, lease)))
    }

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
            Self::Pool => (vec![pool], Access::Slots(3), 150),
            Self::Slow(name, lease) => {
                (vec![name], Access::Exclusive, lease.as_millis() as u64 * 3 / 2)
            }
            Self::Leader(name) => (vec![name], Access::Exclusive, 1),
        };
        let is_mutex = names.len() == 1 && access == Access::Exclusive;
        let (way, hold) = match (self, rng.u8(..12), Duration::from_millis(rng.u64(..longest))) {
            (Self::Leader(_), ..) => (Way::Lead, Duration::from_secs(3600)),
            (_, 0, hold) => (Way::Try, hold),
            (_, 1, hold) => (Way::Cancel(Duration::from_millis(rng.u64(..5))), hold),
            (_, 2, hold) if is_mutex => (Way::Reenter, hold),
            (_, 3, hold) if is_mutex => (Way::SingleFlight, hold),
            (_, 4, hold) if is_mutex => (Way::Cooldown, hold),
            (_, 5, hold) if is_mutex => (Way::Lead, hold),
            (.., hold) => (Way::Wait, hold),
        };
        let names = names.into_iter().map(String::from).collect();
        Turn { names, access, way, asked: now(), hold, releases: rng.bool() }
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
