//! What the contenders are made to do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::try_join_all;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::contenders::{Client, Contender};
use crate::figures::{median, quantile};
use crate::fresh_name;
use crate::relay::Relay;
use crate::section::Section;
use crate::usage::{Process, cpu_seconds};

pub(super) const WIDE: u32 = 256;
pub(super) const NEAR_DELAY: Duration = Duration::from_micros(500);
const MANY: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Workload {
    /// One task acquires and awaits the release, with a new name each time
    Solo,
    /// The same, but the guard is dropped; fencelock only
    SoloDrop,
    /// 256 tasks of one client, each as in solo
    Wide,
    /// One holder and a waiter on another client, with holds of 5 to 50 ms
    HandOff,
    /// 8 clients with 2 tasks each on one name, holding for about 2 ms
    Hot,
    /// As solo, with 0.5 ms added to each round trip, as inside one data centre
    Near,
    /// 4 clients with 64 tasks each on one name, holding for one `yield_now`
    Busy,
    /// `lock_all` of 100 free names and its release, beside one name; fencelock only
    Many,
}

/// What a run yields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Figure {
    Solo,
    SoloDrop,
    Wide,
    HandOff,
    HotRate,
    HotWait,
    Near,
    Busy,
    Many,
    SoloClient,
    SoloServer,
    WideClient,
    WideServer,
}

impl Figure {
    pub(super) const SPEEDS: [Self; 9] = [
        Self::Solo,
        Self::SoloDrop,
        Self::Near,
        Self::Wide,
        Self::Busy,
        Self::HandOff,
        Self::HotRate,
        Self::HotWait,
        Self::Many,
    ];
    pub(super) const COSTS: [Self; 4] =
        [Self::SoloClient, Self::SoloServer, Self::WideClient, Self::WideServer];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Solo => "solo, cycles/s",
            Self::SoloDrop => "solo-drop, cycles/s",
            Self::Wide => "wide, cycles/s",
            Self::HandOff => "hand-off, ms",
            Self::HotRate => "hot, grants/s",
            Self::HotWait => "hot, p99 wait in ms",
            Self::Near => "near, cycles/s",
            Self::Busy => "busy, grants/s",
            Self::Many => "many, time over one name's",
            Self::SoloClient => "solo, µs of the client's CPU a cycle",
            Self::SoloServer => "solo, of the server's",
            Self::WideClient => "wide, of the client's",
            Self::WideServer => "wide, of the server's",
        }
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Solo | Self::SoloDrop | Self::Wide | Self::HotRate | Self::Near | Self::Busy => {
                "/s"
            }
            Self::Many => "×",
            Self::HandOff | Self::HotWait => " ms",
            Self::SoloClient | Self::WideClient => " µs client",
            Self::SoloServer | Self::WideServer => " µs server",
        }
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::HandOff | Self::HotWait | Self::Many)
    }
}

impl Workload {
    pub(super) fn suits(self, contender: Contender, url: &str) -> bool {
        match self {
            Self::Solo | Self::Wide => true,
            Self::Near => Relay::fits(url),
            Self::SoloDrop | Self::Many => contender == Contender::Fencelock,
            Self::HandOff | Self::Hot | Self::Busy => contender.waits(),
        }
    }

    /// One run on new clients, after a warm-up of a fifth of its length.
    pub(super) async fn run(
        self,
        contender: Contender,
        url: &str,
        server: Option<Process>,
        length: Duration,
    ) -> Result<Vec<(Figure, f64)>> {
        let relay = (self == Self::Near).then(|| Relay::start(url, NEAR_DELAY)).transpose()?;
        let url = relay.as_ref().map_or(url, |relay| &relay.url);
        let (client_count, tasks) = match self {
            Self::Solo | Self::SoloDrop | Self::HandOff | Self::Near | Self::Many => (2, 1),
            Self::Wide => (2, WIDE),
            Self::Hot => (8, 2),
            Self::Busy => (4, 64),
        };
        // Unless the clients contend, the second one only takes part in hand-offs.
        let first = contender.connect(url, tasks).await?;
        let second = contender.connect(url, if self == Self::Busy { tasks } else { 2 }).await?;
        let mut clients = vec![first.clone(), second.clone()];
        clients
            .extend(try_join_all((2..client_count).map(|_| contender.connect(url, tasks))).await?);

        // Names that are used once cannot show a second holder, so one is fought over meanwhile.
        let warm_up = clients.iter().filter(|client| !Arc::ptr_eq(client, &second));
        let warm_up = try_join_all(warm_up.map(|client| cycles(client, tasks, true, length / 5)));
        tokio::try_join!(warm_up, hand_off(&first, &second, Duration::from_millis(20)))?;

        let run = cycles(&first, tasks, self != Self::SoloDrop, length);
        let figures = match self {
            Self::Solo => {
                rate(run, server, &[Figure::Solo, Figure::SoloClient, Figure::SoloServer]).await?
            }
            Self::SoloDrop => rate(run, server, &[Figure::SoloDrop]).await?,
            Self::Wide => {
                rate(run, server, &[Figure::Wide, Figure::WideClient, Figure::WideServer]).await?
            }
            Self::HandOff => vec![(Figure::HandOff, hand_offs(&first, &second, length).await?)],
            Self::Hot => {
                // The timer rounds up to its next millisecond, which makes this about two.
                let work = || sleep(Duration::from_millis(1));
                let (rate, waits) = contend(&clients, tasks, work, length).await?;
                vec![(Figure::HotRate, rate), (Figure::HotWait, quantile(&waits, 0.99))]
            }
            Self::Near => rate(run, server, &[Figure::Near]).await?,
            Self::Busy => {
                vec![(Figure::Busy, contend(&clients, tasks, yield_now, length).await?.0)]
            }
            Self::Many => vec![(Figure::Many, many(url, length).await?)],
        };
        try_join_all(clients.iter().map(|client| client.finish())).await?;
        Ok(figures)
    }
}

/// The cycles a second, and the CPU for each in the client and the server, as far as `figures` go.
async fn rate(
    cycles: impl Future<Output = Result<f64>>,
    server: Option<Process>,
    figures: &[Figure],
) -> Result<Vec<(Figure, f64)>> {
    let cpu = || [Some(cpu_seconds()), server.and_then(Process::cpu_seconds)];
    let (before, start) = (cpu(), Instant::now());
    let cycles = cycles.await?;
    let rate = cycles / start.elapsed().as_secs_f64();
    let costs =
        cpu().into_iter().zip(before).map_while(|(now, then)| Some(1e6 * (now? - then?) / cycles));
    Ok(figures.iter().copied().zip([rate].into_iter().chain(costs)).collect())
}

/// How many cycles the tasks finish.
pub(super) async fn cycles(
    client: &Arc<dyn Client>,
    tasks: u32,
    await_release: bool,
    length: Duration,
) -> Result<f64> {
    let start = Instant::now();
    let task = |client: Arc<dyn Client>| async move {
        let mut cycles = 0.0;
        while start.elapsed() < length {
            let release = client.acquire(&fresh_name()).await?;
            if await_release {
                release.await?;
            }
            cycles += 1.0;
        }
        anyhow::Ok(cycles)
    };
    let tasks: JoinSet<_> = (0..tasks).map(|_| task(client.clone())).collect();
    tasks.join_all().await.into_iter().sum()
}

/// The median hand-off, in milliseconds. Every contender meets the same holds, which add up to
/// `length`, so one that is slow to hand over has no fewer samples.
async fn hand_offs(
    holder: &Arc<dyn Client>,
    waiter: &Arc<dyn Client>,
    length: Duration,
) -> Result<f64> {
    let (mut left, mut holds, mut times) = (length, fastrand::Rng::with_seed(0), Vec::new());
    while !left.is_zero() {
        let hold = Duration::from_millis(holds.u64(5..=50));
        times.push(hand_off(holder, waiter, hold).await?);
        left = left.saturating_sub(hold);
    }
    Ok(median(&times))
}

/// The milliseconds from the call that releases to the waiter's grant.
async fn hand_off(
    holder: &Arc<dyn Client>,
    waiter: &Arc<dyn Client>,
    hold: Duration,
) -> Result<f64> {
    let (name, section) = (fresh_name(), Section::default());
    let release = holder.acquire(&name).await?;
    let inside = section.enter(1)?;
    let holding = async {
        sleep(hold).await;
        drop(inside);
        let released = Instant::now();
        release.await.map(|()| released)
    };
    let waiting = async {
        let release = waiter.acquire(&name).await?;
        let granted = Instant::now();
        section.enter(1)?;
        release.await.map(|()| granted)
    };
    let (released, granted) = tokio::try_join!(holding, waiting)?;
    Ok(1e3 * (granted - released).as_secs_f64())
}

/// Has all tasks take turns at `work` under one name. Gives the grants a second, and the waits in ms.
async fn contend<F: Future<Output = ()> + Send + 'static>(
    clients: &[Arc<dyn Client>],
    tasks: u32,
    work: fn() -> F,
    length: Duration,
) -> Result<(f64, Vec<f64>)> {
    let (shared, start) = (Arc::new((fresh_name(), Section::default())), Instant::now());
    let task = |client: &Arc<dyn Client>| {
        let (client, shared) = (client.clone(), shared.clone());
        async move {
            let ((name, section), mut waits, mut grants) = (&*shared, Vec::new(), 0.0);
            while start.elapsed() < length {
                let asked = Instant::now();
                let release = client.acquire(name).await?;
                // A wait that outlasts the run counts, or starvation would not. Its grant does not.
                waits.push(1e3 * asked.elapsed().as_secs_f64());
                grants += f64::from(start.elapsed() < length);
                section.during(1, work()).await?;
                release.await?;
            }
            anyhow::Ok((waits, grants))
        }
    };
    let tasks: JoinSet<_> = (0..tasks).flat_map(|_| clients).map(task).collect();
    let (waits, grants): (Vec<Vec<f64>>, Vec<f64>) =
        tasks.join_all().await.into_iter().collect::<Result<_>>()?;
    Ok((grants.iter().sum::<f64>() / length.as_secs_f64(), waits.concat()))
}

/// The median time to take and release [`MANY`] free names at once, over that for one. They alternate.
async fn many(url: &str, length: Duration) -> Result<f64> {
    let (locks, start) = (fencelock::connect(url).await?, Instant::now());
    let (mut one, mut all) = (Vec::new(), Vec::new());
    while start.elapsed() < length {
        for (count, times) in [(1, &mut one), (MANY, &mut all)] {
            let names: Vec<String> = (0..count).map(|_| fresh_name()).collect();
            let asked = Instant::now();
            locks.lock_all(names).await?.release().await?;
            times.push(asked.elapsed().as_secs_f64());
        }
    }
    locks.close().await?;
    Ok(median(&all) / median(&one))
}
