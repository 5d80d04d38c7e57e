//! Starts the worker processes of one run.

use std::path::PathBuf;

use tokio::process::Command;
use tokio::sync::mpsc::UnboundedSender;

use crate::worker::{Report, Worker};

pub(super) struct Launcher {
    /// The workers take these programs in turn.
    pub programs: Vec<PathBuf>,
    pub job: &'static str,
    pub url: String,
}

impl Launcher {
    pub(super) fn spawn(&self, number: usize, seed: u64, to: UnboundedSender<Report>) -> Worker {
        let mut command = Command::new(&self.programs[number % self.programs.len()]);
        command.args([self.job, &self.url, &number.to_string(), &seed.to_string()]);
        Worker::spawn(&mut command, to)
    }
}
