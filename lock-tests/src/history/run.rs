//! Makes a history: starts the workers, and lets faults strike them and the store.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::launcher::Launcher;
use super::newcomers::Newcomers;
use super::{History, WORKERS};
use crate::servers::{Setup, isolated, poll};
use crate::worker::{Report, Worker, now};

/// The lock that the workers use.
#[derive(Clone, Copy, Debug)]
pub enum Lock {
    /// fencelock under its default safety.
    Strict,
    /// fencelock with `safety=relaxed`.
    Relaxed,
    /// `SET name id NX PX lease` on a single Redis, and nothing more.
    Bare,
}

/// What a run does.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The worker programs. If there are several, the workers take them in turn.
    pub programs: Vec<PathBuf>,
    /// What the workers lock with.
    pub lock: Lock,
    /// The lease, to which long holds and stops are scaled.
    pub lease: Duration,
    /// One of the set-up's faults, if no other kind is to strike. Every other time, it then strikes
    /// while all workers are stopped, so that a new process is the first to meet it.
    pub only: Option<&'static str>,
    /// The set-up's faults that are not to strike.
    pub except: &'static [&'static str],
    /// Decides the faults and the workers' choices, but not their timing.
    pub seed: u64,
    /// The least number of grants, which are spread evenly between the faults.
    pub grants: usize,
    /// The least number of faults. Every kind strikes equally often, and at least once.
    pub faults: usize,
}

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    StopBriefly,
    StopPastLease,
    Store(&'static str),
    /// A fault of the store that only a newcomer is there to notice.
    StoreUnseen(&'static str),
}

struct Run<'a> {
    plan: &'a Plan,
    setup: &'a dyn Setup,
    launcher: Arc<Launcher>,
    newcomers: Newcomers,
    rng: Rng,
    workers: Vec<Worker>,
    reports: mpsc::UnboundedSender<Report>,
    history: Arc<Mutex<History>>,
}

impl Plan {
    /// Runs on `setup`, which nothing else may use meanwhile. It ends early if grants stall or a
    /// worker dies.
    pub async fn run(&self, setup: &dyn Setup) -> History {
        let mut url = isolated(&setup.url(), self.lease);
        if let Lock::Relaxed = self.lock {
            url += "&safety=relaxed";
        }
        let history = History { seed: self.seed, began: now(), ..History::default() };
        let history = Arc::new(Mutex::new(history));
        let (reports, mut received) = mpsc::unbounded_channel();
        let recorder = tokio::spawn({
            let history = Arc::clone(&history);
            async move {
                while let Some(report) = received.recv().await {
                    history.lock().unwrap().record(report);
                }
            }
        });

        let mut rng = Rng::with_seed(self.seed);
        let job = if let Lock::Bare = self.lock { "contend-bare" } else { "contend" };
        let launcher = Arc::new(Launcher { programs: self.programs.clone(), job, url });
        let newcomers = Newcomers::start(
            Arc::clone(&launcher),
            self.lease / 4,
            rng.fork(),
            Arc::clone(&history),
            reports.clone(),
        );
        let mut run = Run {
            plan: self,
            setup,
            launcher,
            newcomers,
            rng,
            workers: vec![],
            reports,
            history: Arc::clone(&history),
        };
        run.workers = (0..WORKERS).map(|number| run.spawn(number)).collect();
        run.strike_all().await;
        run.finish().await;
        recorder.await.expect("the recorder ends with the workers");
        std::mem::take(&mut history.lock().unwrap())
    }
}

impl Run<'_> {
    fn spawn(&mut self, number: usize) -> Worker {
        self.launcher.spawn(number, self.rng.u64(..), self.reports.clone())
    }

    fn schedule(&mut self) -> Vec<Fault> {
        let mut kinds = vec![Fault::Kill, Fault::StopBriefly, Fault::StopPastLease];
        let allowed =
            self.setup.faults().into_iter().filter(|name| !self.plan.except.contains(name));
        kinds.extend(allowed.map(Fault::Store));
        if let Some(name) = self.plan.only {
            kinds = vec![Fault::Store(name), Fault::StoreUnseen(name)];
        }
        let mut faults = kinds.repeat(self.plan.faults.div_ceil(kinds.len()).max(1));
        self.rng.shuffle(&mut faults);
        faults
    }

    async fn strike_all(&mut self) {
        let faults = self.schedule();
        for (index, &fault) in faults.iter().enumerate() {
            let due = (self.plan.grants * (index + 1)).div_ceil(faults.len());
            if !self.until(|history| history.guards.len() >= due).await {
                let failure = format!("the grants never reached {due}");
                return self.history.lock().unwrap().failures.push(failure);
            }
            let struck = now();
            let name = self.strike(fault).await;
            self.history.lock().unwrap().fault(name, struck, now());
            if !self.until(History::has_resumed).await {
                return;
            }
        }
    }

    /// Returns the fault's name, once it has healed.
    async fn strike(&mut self, fault: Fault) -> String {
        let victim = self.rng.usize(..WORKERS);
        let part_of_lease = self.plan.lease.mul_f64(self.rng.f64());
        match fault {
            Fault::Kill => {
                self.workers[victim].kill().await;
                self.workers[victim] = self.spawn(victim);
                "kill a worker".into()
            }
            Fault::StopBriefly => {
                self.stop(victim, part_of_lease).await;
                "stop a worker for less than a lease".into()
            }
            Fault::StopPastLease => {
                self.stop(victim, self.plan.lease + part_of_lease / 2).await;
                "stop a worker past its lease".into()
            }
            // A holder that is stopped cannot learn that the store has forgotten it.
            Fault::Store(name) if self.rng.bool() => {
                tokio::join!(self.strike_store(name), self.stop(victim, part_of_lease));
                format!("{name}, with a worker stopped")
            }
            Fault::Store(name) => {
                self.strike_store(name).await;
                name.into()
            }
            Fault::StoreUnseen(name) => {
                self.workers.iter().for_each(Worker::stop);
                self.strike_store(name).await;
                // The newcomer has time to ask, and the holders still trust their locks afterwards.
                sleep(self.plan.lease / 4).await;
                self.workers.iter().for_each(Worker::resume);
                format!("{name}, with the four workers stopped")
            }
        }
    }

    /// A new process arrives as soon as the store is back.
    async fn strike_store(&self, fault: &str) {
        self.setup.strike(fault).await;
        self.newcomers.call();
    }

    async fn stop(&self, worker: usize, span: Duration) {
        self.workers[worker].stop();
        sleep(span).await;
        self.workers[worker].resume();
    }

    /// The workers stay connected while the store is counted, so a claim that one of them has
    /// forgotten but keeps alive is found.
    async fn finish(mut self) {
        let _last_newcomers = self.newcomers.stop().await;
        for worker in &mut self.workers {
            worker.cue().await;
        }
        if self.until(|history| history.unfinished() == 0).await {
            let config = self.launcher.url.parse().expect("a valid URL");
            let count = || async {
                let stored = self.setup.stored(&config).await;
                self.history.lock().unwrap().left_over = stored;
                (stored == 0).then_some(())
            };
            poll(count).await;
        }
    }

    /// Returns false if the history never gets there, and at once if a worker has died.
    async fn until(&self, reached: impl Fn(&History) -> bool) -> bool {
        let probe = || async {
            let history = self.history.lock().unwrap();
            if history.deaths.is_empty() { reached(&history).then_some(true) } else { Some(false) }
        };
        poll(probe).await.unwrap_or(false)
    }
}
