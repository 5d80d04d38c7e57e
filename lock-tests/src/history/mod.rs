//! The history checker: workers take locks while faults strike, and a pure check judges the record.

mod check;
mod launcher;
mod newcomers;
mod run;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

pub use self::check::Violation;
pub use self::run::{Lock, Plan};
use crate::worker::{Ending, Grant, Report};

/// The names that workers hold briefly and often: three mutexes, a read-write lock, a semaphore.
pub const BRISK: [&str; 5] = ["a", "b", "c", "pages", "pool"];

/// The mutexes that workers hold across renewals and faults.
pub const SLOW: [&str; 3] = ["slow-a", "slow-b", "slow-c"];

/// How many workers stay for the whole run. Newcomers have the numbers after theirs.
const WORKERS: usize = 4;

/// What happened in one run.
#[derive(Default)]
pub struct History {
    seed: u64,
    /// When the run began, on the workers' clock.
    began: Duration,
    /// For each grant, the last time at which its guard said that it was held.
    guards: HashMap<Grant, Duration>,
    /// The fenced register: the highest token that each name has seen.
    fences: HashMap<String, u64>,
    /// The writes that the register took, in its order. A guard's run of writes counts once.
    accepted: HashMap<String, Vec<Grant>>,
    refused: usize,
    lost: usize,
    faults: Vec<Fault>,
    failures: Vec<String>,
    /// The workers that ended although no fault had killed them.
    deaths: Vec<Ending>,
    /// How many workers arrived during the run.
    newcomers: usize,
    done: usize,
    left_over: usize,
}

struct Fault {
    name: String,
    struck: Duration,
    healed: Duration,
    /// Who has yet to be granted a lock that was asked for after the healing.
    awaited: Vec<Party>,
    /// When the latest of the others had its first.
    resumed: Duration,
}

/// Something that must get grants again after a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    /// A worker, or the one that took its place.
    Worker(usize),
    /// One of the [`BRISK`] names.
    Name(&'static str),
}

impl History {
    fn record(&mut self, report: Report) {
        match report {
            Report::Held(grant, at) => {
                if let Some(fault) = self.faults.last_mut() {
                    fault.see(&grant);
                }
                self.guards.insert(grant, at);
            }
            Report::Write(grant) => self.write(grant),
            Report::Lost => self.lost += 1,
            Report::Failed(error) => self.failures.push(error),
            Report::Done => self.done += 1,
            Report::Ended(ending) => self.deaths.push(ending),
            _ => {}
        }
    }

    /// The register does what the docs ask of a resource, and knows nothing but tokens.
    fn write(&mut self, grant: Grant) {
        let fence = self.fences.entry(grant.name.clone()).or_default();
        if grant.token < *fence {
            self.refused += 1;
            return;
        }
        *fence = grant.token;
        let accepted = self.accepted.entry(grant.name.clone()).or_default();
        if accepted.last() != Some(&grant) {
            accepted.push(grant);
        }
    }

    fn fault(&mut self, name: String, struck: Duration, healed: Duration) {
        let awaited = (0..WORKERS).map(Party::Worker).chain(BRISK.map(Party::Name)).collect();
        self.faults.push(Fault { name, struck, healed, awaited, resumed: healed });
    }

    /// How many workers have yet to report that they are done.
    fn unfinished(&self) -> usize {
        (WORKERS + self.newcomers).saturating_sub(self.done)
    }

    fn has_resumed(&self) -> bool {
        self.faults.last().is_none_or(|fault| fault.awaited.is_empty())
    }
}

impl FromIterator<Report> for History {
    fn from_iter<I: IntoIterator<Item = Report>>(reports: I) -> Self {
        let mut history = Self::default();
        reports.into_iter().for_each(|report| history.record(report));
        history
    }
}

impl Fault {
    fn see(&mut self, grant: &Grant) {
        let served = |party: &mut Party| match *party {
            Party::Worker(worker) => worker == grant.worker,
            Party::Name(name) => name == grant.name,
        };
        // One that was asked for earlier may have been ahead of the claims that the fault left.
        if grant.asked > self.healed && self.awaited.extract_if(.., served).count() > 0 {
            self.resumed = self.resumed.max(grant.from);
        }
    }
}
