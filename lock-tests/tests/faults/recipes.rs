//! What people take a lock for, in fleets of processes. Times are printed, and never asserted.

use lock_tests::Harness;
use lock_tests::history::History;
use lock_tests::servers::{LEASE, Proxy, Setup, mysql, scratch};
use lock_tests::worker::{JOB, LOAD_TIME, Report, now};
use sqlx::MySqlPool;

use crate::fleet::Fleet;
use crate::stage::{LONG_LEASE, Stage};

fn began(report: &Report) -> bool {
    matches!(report, Report::Began(_))
}

/// Has 250 callers in each of 4 processes miss one key, and gives the loads and the returns.
async fn stampede(setup: &dyn Setup, kill_the_loader: bool) -> (usize, usize) {
    let (stage, directory) = (Stage::new(setup, LONG_LEASE).await, scratch());
    let cache = directory.path().join("cache").display().to_string();
    let mut fleet = Fleet::start(4, "miss", &stage.url, &[&cache, "250"]);
    fleet.until_all_say(Report::Ready).await;
    fleet.until_count(1, began).await;
    stage.until_waiting(3).await;
    if kill_the_loader {
        let loader = (0..4).find(|&number| fleet.log.contains(&Report::Began(number))).unwrap();
        fleet.workers.remove(loader).kill().await;
        fleet.until_count(2, began).await;
        stage.until_waiting(2).await;
    }
    fleet.finish().await;

    let returned =
        |report: &Report| if let Report::Returned(at) = report { Some(*at) } else { None };
    let mut times: Vec<_> = fleet.log.iter().filter_map(returned).collect();
    times.sort();
    println!("the last caller returned {:?} after the first", times[times.len() - 1] - times[0]);
    stage.until_nothing_is_stored().await;
    (fleet.count(began), times.len())
}

pub async fn thousand_callers_load_once(setup: &dyn Setup) {
    assert_eq!(stampede(setup, false).await, (1, 1000));
}

pub async fn killed_loader_has_one_successor(setup: &dyn Setup) {
    assert_eq!(stampede(setup, true).await, (2, 750));
}

/// Has 250 callers in each of 4 processes do `job` after `strike`, and gives the number of loads.
async fn bad_day(job: &str, url: &str, strike: impl FnOnce()) -> usize {
    let mut fleet = Fleet::start(4, job, url, &[]);
    fleet.until_all_say(Report::Ready).await;
    strike();
    fleet.finish().await;
    let waited =
        |report: &Report| if let Report::Waited(span) = report { Some(*span) } else { None };
    let waits: Vec<_> = fleet.log.iter().filter_map(waited).collect();
    assert_eq!(waits.len(), 1000);
    let (loads, longest) = (fleet.count(began), waits.iter().max().unwrap());
    println!("{job}: {loads} loads of {LOAD_TIME:?}, and the longest wait was {longest:?}");
    loads
}

pub async fn failing_origin_gets_at_most_two_loads_from_each_process(setup: &dyn Setup) {
    let loads = bad_day("miss-failing", &Stage::new(setup, LONG_LEASE).await.url, || ()).await;
    assert!((4..=8).contains(&loads), "{loads} loads");
}

pub async fn stopped_store_lets_each_process_load_once(setup: &dyn Setup) {
    for stop in [Proxy::refuse, Proxy::hang] {
        let stage = Stage::new(setup, LONG_LEASE).await;
        assert_eq!(bad_day("miss-fail-open", &stage.proxied_url(), || stop(&stage.proxy)).await, 4);
    }
}

pub async fn job_started_by_five_processes_runs_once(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let mut fleet = Fleet::start(5, "schedule", &stage.url, &[]);
    fleet.until_all_say(Report::Ready).await;
    fleet.finish().await;
    assert_eq!((fleet.count(began), fleet.count(|report| *report == Report::Skipped)), (1, 4));
}

fn most_holders<'a>(reports: impl Iterator<Item = &'a Report>, name: &str) -> usize {
    reports.cloned().collect::<History>().most_holders(name)
}

/// Waits until one of the living says that it holds the lock, and returns its number.
async fn next_holder(fleet: &mut Fleet, living: &[usize]) -> usize {
    fleet
        .until(|report| match report {
            Report::Held(grant, _) if living.contains(&grant.worker) => Some(grant.worker),
            _ => None,
        })
        .await
}

pub async fn semaphore_of_three_fills_and_never_overflows(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    // Each process has four contenders.
    let mut fleet = Fleet::start(5, "permits", &stage.url, &[]);
    let mut living: Vec<usize> = (0..5).collect();
    for _ in 0..2 {
        let victim = next_holder(&mut fleet, &living).await;
        fleet.workers[victim].kill().await;
        living.retain(|&worker| worker != victim);
        // It can fill with new claims only once all those of the dead are gone.
        let killed = now();
        let is_new =
            |report: &&Report| matches!(report, Report::Held(grant, _) if grant.asked > killed);
        while most_holders(fleet.log.iter().filter(is_new), "pool") < 3 {
            fleet.until_count(fleet.log.len() + 100, |_| true).await;
        }
    }
    assert_eq!(most_holders(fleet.log.iter(), "pool"), 3);
}

pub async fn killed_leader_has_one_successor(setup: &dyn Setup) {
    let stage = Stage::new(setup, LEASE).await;
    let mut fleet = Fleet::start(3, "lead", &stage.url, &[]);
    let mut living = vec![0, 1, 2];
    let mut leader = next_holder(&mut fleet, &living).await;
    while living.len() > 1 {
        stage.until_waiting(living.len() - 1).await;
        fleet.workers[leader].kill().await;
        let killed = now();
        living.retain(|&worker| worker != leader);
        leader = next_holder(&mut fleet, &living).await;
        println!("a new leader after {:?}, with a lease of {LEASE:?}", now() - killed);
    }
    assert_eq!(most_holders(fleet.log.iter(), JOB), 1);
}

pub async fn fenced_transfers_keep_the_sum_and_refuse_a_stale_write(setup: &dyn Setup) {
    let (stage, bank) = tokio::join!(Stage::new(setup, LEASE), mysql::single());
    let pool = MySqlPool::connect(&bank.url()).await.unwrap();
    let accounts = "CREATE TABLE accounts (name CHAR(1) PRIMARY KEY, balance BIGINT NOT NULL);
        INSERT INTO accounts VALUES ('a', 1000), ('b', 1000), ('c', 1000), ('d', 1000), ('e', 1000)";
    sqlx::raw_sql(accounts).execute(&pool).await.unwrap();
    lock_mysql::create_fence_table(&pool).await.unwrap();

    // Each process has four tasks.
    let mut fleet = Fleet::start(4, "transfer", &stage.url, &[&bank.url()]);
    let stopping = |report| if let Report::Stopping(token) = report { Some(token) } else { None };
    let stale = fleet.until(stopping).await;
    let overtakes = |report: &Report| matches!(report, Report::Committed(name, token) if name == "a" && *token > stale);
    fleet.until_count(1, overtakes).await;
    fleet.workers[0].resume();
    let committed = |report: &Report| matches!(report, Report::Committed(..));
    fleet.until_count(fleet.count(committed) + 100, committed).await;
    fleet.finish().await;

    assert!(fleet.log.contains(&Report::Refused(stale)), "the stale write was not refused");
    let balances = sqlx::query_scalar("SELECT balance FROM accounts").fetch_all(&pool);
    let balances: Vec<i64> = balances.await.unwrap();
    assert_eq!(balances.iter().sum::<i64>(), 5000, "{balances:?}");
    assert_ne!(balances, [1000; 5]);
}
