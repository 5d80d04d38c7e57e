//! Clients in processes of their own.

use std::path::Path;
use std::time::{Duration, SystemTime};

use lock_tests::servers::{LEASE, Setup, scratch};
use lock_tests::worker::{Grant, JOB, Report, now};
use tokio::process::Command;

use crate::fleet::{Fleet, worker};
use crate::stage::{Stage, in_time};

const PROCESSES: usize = 8;
const STEPS: usize = 500;

/// For a fleet of one `hold` worker.
impl Fleet {
    async fn holds_at(&mut self, time: Duration) -> Grant {
        self.until(|report| match report {
            Report::Held(grant, at) if at >= time => Some(grant),
            Report::Lost => panic!("the worker lost its lock"),
            _ => None,
        })
        .await
    }

    /// The last time at which it reported holding, and whether its release succeeded.
    async fn lets_go(&mut self) -> (Duration, bool) {
        let mut last = Duration::ZERO;
        self.until(|report| match report {
            Report::Held(_, at) => {
                last = at;
                None
            }
            Report::Released(kept) => Some((last, kept)),
            _ => None,
        })
        .await
    }
}

/// The counter's total, and the token behind each step.
async fn count(job: &str, url: &str) -> (usize, Vec<u64>) {
    let directory = scratch();
    let file = directory.path().join("counter");
    std::fs::write(&file, [0; 8]).unwrap();
    let mut fleet =
        Fleet::start(PROCESSES, job, url, &[file.to_str().unwrap(), &STEPS.to_string()]);
    fleet.until_all_say(Report::Ready).await;
    fleet.finish().await;
    let bytes = std::fs::read(file).unwrap();
    let mut numbers = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    (numbers.next().unwrap() as usize, numbers.collect())
}

pub async fn eight_processes_lose_no_update(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let (total, tokens) = count("count", &stage.url).await;
    assert_eq!((total, tokens.len()), (4000, 4000));
    assert_eq!(tokens.windows(2).find(|pair| pair[0] >= pair[1]), None, "a token fell");
    stage.until_nothing_is_stored().await;
}

#[tokio::test]
async fn eight_processes_lose_updates_without_the_lock() {
    in_time(async { assert!(count("count-unlocked", "memory://").await.0 < 4000) }).await;
}

pub async fn killed_holder_frees_its_lock_with_its_lease(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let mut holder = Fleet::start(1, "hold", &stage.url, &[]);
    let dead = holder.holds_at(now()).await;
    let kill = async {
        stage.until_waiting(1).await;
        holder.workers[0].kill().await;
        now()
    };
    let (guard, killed) = tokio::join!(async { stage.direct.lock(JOB).await.unwrap() }, kill);
    // The second lease is room for a busy machine.
    let blocked = now() - killed;
    assert!(blocked < 2 * LEASE, "a dead holder blocked for {blocked:?}");
    assert!(u64::from(guard.token()) > dead.token);
    guard.release().await.unwrap();
    stage.until_nothing_is_stored().await;
}

pub async fn holder_stopped_past_its_lease_wakes_to_a_lost_lock(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let mut sleeper = Fleet::start(1, "hold", &stage.url, &[]);
    let old = sleeper.holds_at(now()).await;
    sleeper.workers[0].stop();
    let guard = stage.direct.lock(JOB).await.unwrap();
    let granted = now();
    assert!(u64::from(guard.token()) > old.token);

    sleeper.workers[0].resume();
    let (last_held, released) = sleeper.lets_go().await;
    assert!(last_held < granted, "it believed in its lock on waking");
    assert!(!released, "its release hid the loss");
    assert!(tokio::time::timeout(LEASE, guard.lost()).await.is_err(), "it harmed the new holder");
    guard.release().await.unwrap();
}

/// A `hold` worker whose wall clock is off by as much as `file` says, at each reading.
async fn skewed(url: &str, file: &Path) -> Fleet {
    let asked = Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(asked.await.expect("faketime is installed").stdout).unwrap();
    let mut command = worker("hold", url, 0);
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", file);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Fleet::of([command])
}

fn set_clock(file: &Path, hours: i64) {
    let draft = file.with_extension("new");
    std::fs::write(&draft, format!("{hours:+}h\n")).unwrap();
    std::fs::rename(draft, file).unwrap();
}

/// Waits for proof that the clock is off, and then for a lease of holding.
async fn holds_with_clock_off_by(client: &mut Fleet, hours: i64) -> Grant {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + hours * 3600;
    let is_off = |report| match report {
        Report::WallClock(seconds) => (wall.abs_diff(seconds as i64) < 1800).then_some(()),
        Report::Lost => panic!("the worker lost its lock"),
        _ => None,
    };
    client.until(is_off).await;
    client.holds_at(now() + LEASE).await
}

pub async fn wall_clocks_that_differ_and_jump_have_no_effect(setup: &dyn Setup) {
    let (stage, directory) = (Stage::new(setup, LEASE).await, scratch());
    let [first_clock, second_clock] = ["first", "second"].map(|name| directory.path().join(name));
    set_clock(&first_clock, -5);
    set_clock(&second_clock, 5);
    let mut first = skewed(&stage.url, &first_clock).await;
    first.holds_at(now()).await;
    let mut second = skewed(&stage.url, &second_clock).await;
    stage.until_waiting(1).await;
    holds_with_clock_off_by(&mut first, -5).await;

    set_clock(&first_clock, 9);
    set_clock(&second_clock, -9);
    let earlier = holds_with_clock_off_by(&mut first, 9).await;
    let cued = now();
    first.workers[0].cue().await;
    assert!(first.lets_go().await.1, "the first holder lost its lock");

    set_clock(&second_clock, 20);
    let later = holds_with_clock_off_by(&mut second, 20).await;
    assert!(later.from > cued && later.token > earlier.token, "{earlier:?}, and then {later:?}");

    // A lease that went by this clock would last for 20 hours, and its token would be unbeaten.
    second.workers[0].kill().await;
    assert!(u64::from(stage.direct.lock(JOB).await.unwrap().token()) > later.token);
}
