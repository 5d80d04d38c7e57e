//! Worker processes, and all that they have reported.

use lock_tests::worker::{Report, Worker};
use tokio::process::Command;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// The command line of one worker.
pub fn worker(job: &str, url: &str, number: usize) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
    command.args([job, url, &number.to_string()]);
    command
}

pub struct Fleet {
    pub workers: Vec<Worker>,
    /// The reports that have been read.
    pub log: Vec<Report>,
    reports: UnboundedReceiver<Report>,
}

impl Fleet {
    /// Starts `size` workers, each with `arguments` after its number.
    pub fn start(size: usize, job: &str, url: &str, arguments: &[&str]) -> Self {
        Self::of((0..size).map(|number| {
            let mut command = worker(job, url, number);
            command.args(arguments);
            command
        }))
    }

    pub fn of(commands: impl IntoIterator<Item = Command>) -> Self {
        let (sender, reports) = unbounded_channel();
        let spawn = |mut command| Worker::spawn(&mut command, sender.clone());
        Self { workers: commands.into_iter().map(spawn).collect(), log: Vec::new(), reports }
    }

    /// Reads on until `pick` has a value.
    pub async fn until<T>(&mut self, mut pick: impl FnMut(Report) -> Option<T>) -> T {
        loop {
            let report = self.reports.recv().await.expect("a worker is alive");
            assert!(!matches!(report, Report::Failed(_)), "{report:?}");
            self.log.push(report.clone());
            let has_ended = matches!(report, Report::Ended(_));
            if let Some(value) = pick(report) {
                return value;
            }
            assert!(!has_ended, "a worker ended unasked");
        }
    }

    /// How many reports so far are of a kind.
    pub fn count(&self, kind: impl Fn(&Report) -> bool) -> usize {
        self.log.iter().filter(|report| kind(report)).count()
    }

    /// Reads on until there have been `count` reports of a kind in all.
    pub async fn until_count(&mut self, count: usize, kind: impl Fn(&Report) -> bool) {
        for _ in self.count(&kind)..count {
            self.until(|report| kind(&report).then_some(())).await;
        }
    }

    pub async fn until_all_say(&mut self, expected: Report) {
        self.until_count(self.workers.len(), |report| *report == expected).await;
    }

    /// Gives each worker its cue, and waits until all are done.
    pub async fn finish(&mut self) {
        for worker in &mut self.workers {
            worker.cue().await;
        }
        self.until_all_say(Report::Done).await;
    }
}
