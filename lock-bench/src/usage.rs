//! The CPU and memory that this process and a server's have used.

use std::time::Duration;

use anyhow::{Context, Result};
use fencelock::Config;
use rustix::time::{ClockId, clock_gettime};
use tokio::process::Command;

use crate::programs::succeed;

/// The unit of the times in `/proc`.
const TICKS_A_SECOND: f64 = 100.0;

pub(crate) fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(1024.0 * field.context("no VmRSS in /proc/self/status")?.trim().parse::<f64>()?)
}

pub(crate) fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The process of a server.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    /// Finds a single server that this program or `serve` started, by the port in its command.
    pub(crate) async fn serving(url: &str) -> Option<Self> {
        let config: Config = url.parse().ok()?;
        let [host] = config.hosts() else { return None };
        let port = host.port.filter(|_| host.name == "127.0.0.1")?.to_string();
        let list =
            "ps --no-trunc --filter label=fencelock-test.process --format {{.ID}}={{.Command}}";
        let list = succeed(Command::new("docker").args(list.split(' '))).await.ok()?;
        let has_port = |line: &&str| line.split([' ', '=', '"']).any(|word| word == port);
        let (container, _) = list.lines().find(has_port)?.split_once('=')?;
        let inspect = ["inspect", "--format", "{{.State.Pid}}", container];
        succeed(Command::new("docker").args(inspect)).await.ok()?.trim().parse().ok().map(Self)
    }

    /// Waits for the end of work that a run has left behind, such as InnoDB's purge of old rows.
    pub(crate) async fn settle(self) {
        for _ in 0..100 {
            let before = self.cpu_seconds();
            tokio::time::sleep(Duration::from_millis(100)).await;
            if self.cpu_seconds().zip(before).is_none_or(|(now, before)| now - before < 0.015) {
                return;
            }
        }
    }

    /// Of all its threads, in the kernel too, and of its children. PostgreSQL has one for each client.
    pub(crate) fn cpu_seconds(self) -> Option<f64> {
        let processes = std::fs::read_dir("/proc").ok()?.flatten();
        let all = processes.filter_map(|entry| Stat::of(entry.file_name().to_str()?.parse().ok()?));
        let of_children: f64 =
            all.filter(|stat| stat.parent == self.0).map(|stat| stat.ticks).sum();
        Some((Stat::of(self.0)?.ticks + of_children) / TICKS_A_SECOND)
    }
}

struct Stat {
    parent: u32,
    /// The CPU time of the process, and of its children that have ended.
    ticks: f64,
}

impl Stat {
    fn of(process: u32) -> Option<Self> {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let fields = stat.rsplit_once(") ")?.1.split(' ');
        let ticks = fields.clone().skip(11).take(4).map(|ticks| ticks.parse::<f64>().ok());
        Some(Self {
            parent: fields.clone().nth(1)?.parse().ok()?,
            ticks: ticks.sum::<Option<f64>>()?,
        })
    }
}
