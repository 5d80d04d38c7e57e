//! The ways in which a case can differ from another.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};

use crate::figures::count;
use crate::servers::Setup;
use crate::{NAME_BYTES, chosen, label};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Api {
    Async,
    /// With a thread for each task
    Blocking,
    /// With a process, and so a client, for each operation
    Command,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Axis {
    /// The base case alone
    Nothing,
    Tasks,
    Clients,
    NameBytes,
    Delay,
    Api,
    Setup,
}

#[derive(Args)]
#[command(next_help_heading = "Axes (the first value of each makes the base case)")]
pub(super) struct Axes {
    /// Vary only these
    #[arg(short, long, value_delimiter = ',')]
    vary: Vec<Axis>,
    /// How many tasks there are in all; each client has at least one
    #[arg(short, long, value_delimiter = ',', default_value = "16,1,256,4096")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    tasks: Vec<u16>,
    /// How many clients they are spread over
    #[arg(short, long, value_delimiter = ',', default_value = "1,32")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    clients: Vec<u16>,
    /// The length of a name
    #[arg(short, long, value_delimiter = ',', default_value = "22,1000")]
    #[arg(value_parser = value_parser!(u16).range(i64::from(NAME_BYTES)..=1000))]
    name_bytes: Vec<u16>,
    /// Milliseconds that a relay adds to each round trip
    #[arg(short, long, value_delimiter = ',', default_value = "0,1")]
    delay: Vec<u8>,
    /// How the operations are asked for
    #[arg(short, long, value_delimiter = ',', default_value = "async,blocking,command")]
    api: Vec<Api>,
    /// The servers to start; one from --url stands for the first
    #[arg(long, value_delimiter = ',', default_value = "single,replicated,cluster")]
    setup: Vec<Setup>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Case {
    tasks: u16,
    pub clients: u16,
    pub name_bytes: u16,
    pub delay: Duration,
    pub api: Api,
    pub setup: Setup,
}

impl Case {
    pub(super) const WIDE: Self = Self {
        tasks: 256,
        clients: 1,
        name_bytes: NAME_BYTES,
        delay: Duration::ZERO,
        api: Api::Async,
        setup: Setup::Single,
    };

    pub(super) fn tasks(self) -> usize {
        self.tasks.max(self.clients).into()
    }

    fn title(self, axis: Axis) -> String {
        let some = |number: u16, noun: &str| {
            format!("{} {noun}{}", count(number.into()), if number == 1 { "" } else { "s" })
        };
        match axis {
            Axis::Nothing => "base".into(),
            Axis::Tasks => some(self.tasks, "task"),
            Axis::Clients => some(self.clients, "client"),
            Axis::NameBytes => format!("{}-byte names", count(self.name_bytes.into())),
            Axis::Delay => format!("{} ms delay", self.delay.as_millis()),
            Axis::Api => label(self.api),
            Axis::Setup => label(self.setup),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = Axis::value_variants().iter().filter(|&&axis| axis != Axis::Nothing);
        f.write_str(&axes.map(|&axis| self.title(axis)).collect::<Vec<_>>().join(", "))
    }
}

impl Axes {
    pub(super) fn base(&self) -> Result<Case> {
        fn first<T: Copy>(values: &[T]) -> Result<T> {
            values.first().copied().context("an axis has no value")
        }
        Ok(Case {
            tasks: first(&self.tasks)?,
            clients: first(&self.clients)?,
            name_bytes: first(&self.name_bytes)?,
            delay: Duration::from_millis(first(&self.delay)?.into()),
            api: first(&self.api)?,
            setup: first(&self.setup)?,
        })
    }

    /// The base case and then the others, each with its title.
    pub(super) fn cases(&self) -> Result<Vec<(String, Case)>> {
        let base = self.base()?;
        let delayed = |&ms: &u8| Case { delay: Duration::from_millis(ms.into()), ..base };
        let named = |&name_bytes: &u16| Case { name_bytes, ..base };
        let mut cases = vec![(base.title(Axis::Nothing), base)];
        for axis in chosen(&self.vary) {
            let along: Vec<Case> = match axis {
                Axis::Nothing => Vec::new(),
                Axis::Tasks => self.tasks.iter().map(|&tasks| Case { tasks, ..base }).collect(),
                Axis::Clients => {
                    self.clients.iter().map(|&clients| Case { clients, ..base }).collect()
                }
                Axis::NameBytes => self.name_bytes.iter().map(named).collect(),
                Axis::Delay => self.delay.iter().map(delayed).collect(),
                Axis::Api => self.api.iter().map(|&api| Case { api, ..base }).collect(),
                Axis::Setup => self.setup.iter().map(|&setup| Case { setup, ..base }).collect(),
            };
            cases.extend(along.into_iter().skip(1).map(|case| (case.title(axis), case)));
        }
        Ok(cases)
    }
}
