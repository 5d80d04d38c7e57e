//! What the tasks of one cell share, and the clock that times them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fencelock::{Guard, Locks};
use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cases::Case;
use crate::section::Section;
use crate::{NAME_BYTES, fresh_name};

pub(super) const SLOTS: u32 = 4;
pub(super) const COOLDOWN: Duration = Duration::from_secs(60);
const LISTED: usize = 100;
const HANG: Duration = Duration::from_secs(20);

/// All but `fresh` and `reentry` have one name for all tasks.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Feature {
    /// The mutex, with a new name each time
    Fresh,
    /// The mutex, on one name
    Lock,
    /// Of a name that another client holds
    TryLock,
    Shared,
    /// One of four
    Slots,
    /// Three names
    LockAll,
    /// Through an owner that holds the name throughout
    Reentry,
    /// Every call misses the cache
    SingleFlight,
    /// The first call runs, and the rest skip
    Cooldown,
    /// A term that ends at once
    Lead,
    /// A name with one holder
    Inspect,
    /// 100 held locks
    List,
}

pub(super) type Crowd = JoinSet<Result<()>>;

/// Awaiting it closes the crowd's clients.
pub(super) type Close = BoxFuture<'static, Result<()>>;

pub(super) struct Stage {
    pub feature: Feature,
    pub case: Case,
    pub name: String,
    pub section: Section,
    /// Keeps the start of the tasks off the clock.
    pub gate: RwLock<()>,
    others: [String; 2],
    padding: String,
    operations: AtomicUsize,
    is_over: AtomicBool,
    /// The cache of `single_flight`. It has every version up to this one.
    version: AtomicUsize,
}

impl Stage {
    pub(super) fn new(feature: Feature, case: Case) -> Self {
        let padding = "x".repeat((case.name_bytes - NAME_BYTES).into());
        let [name, others @ ..] = [(); 3].map(|()| fresh_name() + &padding);
        let (section, gate, operations, is_over, version) = Default::default();
        Self { feature, case, name, section, gate, others, padding, operations, is_over, version }
    }

    /// Takes the locks that the feature expects to find held.
    pub(super) async fn prepare(&self, holder: &Locks) -> Result<Vec<Guard>> {
        let names = match self.feature {
            Feature::TryLock | Feature::Inspect => vec![self.name.clone()],
            Feature::List => (0..LISTED).map(|index| format!("{}-{index}", self.name)).collect(),
            _ => Vec::new(),
        };
        Ok(try_join_all(names.iter().map(|name| holder.lock(name).into_future())).await?)
    }

    /// The microseconds per operation.
    ///
    /// Operations end in waves, so the clock runs from the end of the first wave to that of the
    /// last. One long queue has no waves, and would take seconds to end, so neither wait is long.
    pub(super) async fn time(&self, crowd: &mut Crowd, length: Duration) -> Result<f64> {
        let ended = async {
            while let Some(ended) = crowd.join_next().await {
                ended??;
            }
            anyhow::Ok(())
        };
        let mut mark = (Instant::now(), 0);
        let clock = async {
            sleep(length / 5).await;
            let _ = timeout(3 * length, self.reaches(self.case.tasks())).await;
            mark = (Instant::now(), self.operations.load(SeqCst));
            sleep(length).await;
            timeout(HANG, self.reaches(mark.1 + 1)).await.context("no operation ends")?;
            self.is_over.store(true, SeqCst);
            sleep(2 * length).await;
            anyhow::Ok(())
        };
        let result = tokio::select! { ended = ended => ended, cut_off = clock => cut_off };
        self.is_over.store(true, SeqCst);
        let operations = self.operations.load(SeqCst) - mark.1;
        result.map(|()| 1e6 * mark.0.elapsed().as_secs_f64() / operations as f64)
    }

    async fn reaches(&self, operations: usize) {
        while self.operations.load(SeqCst) < operations {
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub(super) fn goes_on(&self) -> bool {
        !self.is_over.load(SeqCst)
    }

    pub(super) fn count(&self) {
        self.operations.fetch_add(1, SeqCst);
    }

    pub(super) fn fresh_name(&self) -> String {
        fresh_name() + &self.padding
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.others.iter().chain([&self.name])
    }

    /// How many may hold at once.
    pub(super) fn room(&self) -> u32 {
        match self.feature {
            Feature::Fresh | Feature::Shared | Feature::Reentry => u32::MAX,
            Feature::Slots => SLOTS,
            Feature::TryLock => 0,
            _ => 1,
        }
    }

    /// Checks how many held locks an inspection or a listing found.
    pub(super) fn found(&self, held: usize) -> Result<()> {
        let expected = if self.feature == Feature::List { LISTED } else { 1 };
        ensure!(held == expected, "it shows {held} holders, where there are {expected}");
        Ok(())
    }

    /// Looks for a version that the cache does not have yet.
    pub(super) fn look(&self) -> impl Fn() -> Result<Option<()>> {
        let seen = self.version.load(SeqCst);
        move || Ok((self.version.load(SeqCst) > seen).then_some(()))
    }

    pub(super) fn load(&self) {
        self.version.fetch_add(1, SeqCst);
    }
}
