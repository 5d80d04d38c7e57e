//! A history in a few lines: its figures, and the events behind its first violations.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::time::Duration;

use super::check::crowds;
use super::{History, Violation};
use crate::worker::Grant;

const SHOWN: usize = 5;

impl History {
    /// The most guards that held `name` at once.
    pub fn most_holders(&self, name: &str) -> usize {
        let spans = self.spans().remove(name).unwrap_or_default();
        crowds(&spans).map(|crowd| crowd.len()).max().unwrap_or(0)
    }

    fn time(&self, time: Duration) -> String {
        format!("{:.4}s", time.saturating_sub(self.began).as_secs_f64())
    }

    fn show(&self, f: &mut Formatter<'_>, violation: &Violation) -> fmt::Result {
        let (title, grants): (String, Vec<&Grant>) = match violation {
            Violation::Overlap(crowd) => {
                ("guards overlap".into(), crowd.iter().map(|(grant, _)| grant).collect())
            }
            Violation::TokenFell(first, second) => ("a token fell".into(), vec![first, second]),
            Violation::StaleWrite(newer, stale) => {
                ("a stale write was accepted".into(), vec![stale, newer])
            }
            Violation::Stalled(struck, parties) => {
                writeln!(f, "no grant for {parties:?}")?;
                return self.show_fault_before(f, *struck);
            }
            Violation::Failed(error) => (format!("a worker failed: {error}"), vec![]),
            Violation::Died(ending) => (format!("a worker died: {ending}"), vec![]),
            Violation::Unfinished(workers) => (format!("{workers} workers never finished"), vec![]),
            Violation::LeftOver(count) => (format!("{count} entries stay in the store"), vec![]),
        };
        writeln!(f, "{title}")?;
        for grant in &grants {
            let Grant { worker, name, access, token, from, .. } = grant;
            let until = self.guards.get(grant).unwrap_or(from);
            let (from, until) = (self.time(*from), self.time(*until));
            writeln!(
                f,
                "  {from} to {until}  worker {worker} holds {name:?}, {access:?}, token {token}"
            )?;
        }
        grants.last().map_or(Ok(()), |grant| self.show_fault_before(f, grant.from))
    }

    fn show_fault_before(&self, f: &mut Formatter<'_>, time: Duration) -> fmt::Result {
        let Some(fault) = self.faults.iter().rfind(|fault| fault.struck <= time) else {
            return Ok(());
        };
        let (struck, healed) = (self.time(fault.struck), self.time(fault.healed));
        writeln!(f, "  {struck} to {healed}  fault: {}", fault.name)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let violations = self.violations();
        writeln!(
            f,
            "seed {}: {} grants, {} faults and {} new processes in {}, {} guards lost, {} stale writes refused, {} violations",
            self.seed,
            self.guards.len(),
            self.faults.len(),
            self.newcomers,
            self.time(self.guards.values().copied().max().unwrap_or_default()),
            self.lost,
            self.refused,
            violations.len(),
        )?;

        let mut delays = BTreeMap::<&str, Vec<Duration>>::new();
        for fault in self.faults.iter().filter(|fault| fault.awaited.is_empty()) {
            delays.entry(&fault.name).or_default().push(fault.resumed - fault.healed);
        }
        writeln!(
            f,
            "{:>6} {:>8} {:>8}  seconds from healing until grants resumed",
            "faults", "median", "most"
        )?;
        for (name, delays) in &mut delays {
            delays.sort();
            let count = delays.len();
            let [median, most] = [count / 2, count - 1].map(|rank| delays[rank].as_secs_f64());
            writeln!(f, "{count:>6} {median:>8.2} {most:>8.2}  {name}")?;
        }
        violations.iter().take(SHOWN).try_for_each(|violation| self.show(f, violation))
    }
}
