//! Client processes that arrive during a run, work briefly and leave.
//!
//! A new process remembers nothing, so it can only know of a loss of data from the store itself.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::launcher::Launcher;
use super::{History, WORKERS};
use crate::worker::Report;

/// For how long a newcomer asks for locks. It then still waits for those that it has asked for.
const STAY: Duration = Duration::from_secs(1);

enum Call {
    OneMore,
    NoMore,
}

/// A stream of new workers.
pub(super) struct Newcomers {
    calls: UnboundedSender<Call>,
    arrivals: JoinHandle<JoinSet<()>>,
}

impl Newcomers {
    /// Starts a worker whenever one is called for, and also within `gap` after the last has left.
    pub(super) fn start(
        launcher: Arc<Launcher>,
        gap: Duration,
        mut rng: Rng,
        history: Arc<Mutex<History>>,
        reports: UnboundedSender<Report>,
    ) -> Self {
        let (calls, mut called) = unbounded_channel();
        let arrivals = tokio::spawn(async move {
            let (mut visits, mut number) = (JoinSet::new(), WORKERS);
            loop {
                let call = timeout(gap, called.recv()).await;
                while visits.try_join_next().is_some() {}
                match call {
                    Ok(Some(Call::NoMore) | None) => return visits,
                    // On a slow machine they would pile up, and slow it down further.
                    Err(_) if !visits.is_empty() => continue,
                    Ok(Some(Call::OneMore)) | Err(_) => {}
                }
                history.lock().unwrap().newcomers += 1;
                visits.spawn(visit(launcher.clone(), number, rng.u64(..), reports.clone()));
                number += 1;
            }
        });
        Self { calls, arrivals }
    }

    /// Has one more arrive now.
    pub(super) fn call(&self) {
        self.calls.send(Call::OneMore).expect("newcomers still arrive");
    }

    /// Lets no more arrive. Those that are still at work are killed when the result is dropped.
    pub(super) async fn stop(&mut self) -> JoinSet<()> {
        self.calls.send(Call::NoMore).expect("newcomers still arrive");
        (&mut self.arrivals).await.expect("the newcomers start")
    }
}

async fn visit(launcher: Arc<Launcher>, number: usize, seed: u64, to: UnboundedSender<Report>) {
    let (sender, mut reports) = unbounded_channel();
    let mut worker = launcher.spawn(number, seed, sender);
    let cue = async {
        sleep(STAY).await;
        worker.cue().await;
    };
    let forward_until_done = async {
        while let Some(report) = reports.recv().await {
            let is_done = report == Report::Done;
            if to.send(report).is_err() || is_done {
                break;
            }
        }
    };
    tokio::join!(cue, forward_until_done);
}
