//! The time per operation of each primitive and recipe.

mod tasks;
mod threads;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::figures::{count, duration, number, print_head};
use crate::section::Section;
use crate::{chosen, fresh_name, label, servers};

const SLOTS: u32 = 4;
const COOLDOWN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Primitive {
    Lock,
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
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Api {
    Async,
    Blocking,
}

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    servers: servers::Options,
    /// Only these primitives
    #[arg(short, long, value_delimiter = ',')]
    primitive: Vec<Primitive>,
    /// Only this API
    #[arg(short, long, value_delimiter = ',')]
    api: Vec<Api>,
    /// How many tasks or threads contend
    #[arg(short, long, value_delimiter = ',', default_value = "2,1000")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    contenders: Vec<u16>,
    /// How long they go on for; each finishes at least one operation
    #[arg(short, long, default_value = "300ms", value_parser = duration)]
    length: Duration,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let servers = options.servers.start().await?;
    let crowds = |api| options.contenders.iter().map(move |&crowd| (api, usize::from(crowd)));
    let columns: Vec<_> = chosen(&options.api).into_iter().flat_map(crowds).collect();
    let titles = columns.iter().map(|&(api, crowd)| format!("{}, {}", label(api), count(crowd)));

    println!("Microseconds of wall time per operation, by contenders on one name and one client.");
    print_head(["store".into(), "primitive".into()].into_iter().chain(titles));
    for server in &servers {
        for primitive in chosen(&options.primitive) {
            let mut cells = Vec::new();
            for &(api, crowd) in &columns {
                let (url, stage) = (server.url.clone(), Stage::new(primitive, options.length));
                let micros = match api {
                    Api::Async => tasks::contend(&url, stage, crowd).await?,
                    Api::Blocking => {
                        tokio::task::spawn_blocking(move || threads::contend(&url, &stage, crowd))
                            .await??
                    }
                };
                cells.push(number(micros));
            }
            println!("| {} | {} | {} |", server.store, label(primitive), cells.join(" | "));
        }
    }
    Ok(())
}

/// What the contenders of one run share.
struct Stage {
    primitive: Primitive,
    length: Duration,
    /// When the first contender began.
    start: OnceLock<Instant>,
    name: String,
    others: [String; 2],
    section: Section,
    /// The cache of `single_flight`. It has every version up to this one.
    version: AtomicU64,
}

impl Stage {
    fn new(primitive: Primitive, length: Duration) -> Self {
        let (name, others) = (fresh_name(), [fresh_name(), fresh_name()]);
        let (start, section, version) = Default::default();
        Self { primitive, length, start, name, others, section, version }
    }

    /// The time since the first call.
    fn elapsed(&self) -> Duration {
        self.start.get_or_init(Instant::now).elapsed()
    }

    fn goes_on(&self, operations: u64) -> bool {
        self.elapsed() < self.length || operations == 0
    }

    /// To be called as soon as the last contender has ended.
    fn micros_per(&self, operations: u64) -> f64 {
        1e6 * self.elapsed().as_secs_f64() / operations as f64
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.others.iter().chain([&self.name])
    }

    /// How many may hold at once.
    fn room(&self) -> u32 {
        match self.primitive {
            Primitive::Shared | Primitive::Reentry => u32::MAX,
            Primitive::Slots => SLOTS,
            _ => 1,
        }
    }

    /// Looks for a version that the cache does not have yet.
    fn look(&self) -> impl Fn() -> Result<Option<()>> {
        let seen = self.version.load(SeqCst);
        move || Ok((self.version.load(SeqCst) > seen).then_some(()))
    }

    fn load(&self) {
        self.version.fetch_add(1, SeqCst);
    }
}
