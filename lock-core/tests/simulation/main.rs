//! Random callers on several clients, over a network that misbehaves, under tokio's paused clock.
//!
//! A seed decides everything. `FENCELOCK_SIM_SEEDS=17..18` replays one, and a wider range runs more.
#![cfg(test)]

mod caller;
mod network;
mod world;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_core::Locks;
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, sleep_until, timeout};

use self::caller::Caller;
use self::network::{LATEST, Network};
use self::world::{LEASE, Weather, World};

async fn simulate(world: Arc<World>, mut rng: Rng) {
    let clients: Vec<Locks> = (0..rng.usize(1..4))
        .map(|client| Locks::new(Network::new(world.clone(), client, rng.fork())))
        .collect();
    let callers: Vec<_> = (0..rng.usize(2..7))
        .map(|number| {
            let client = rng.usize(..clients.len());
            let (world, locks) = (world.clone(), clients[client].clone());
            tokio::spawn(Caller { world, locks, client, number, rng: rng.fork() }.run())
        })
        .collect();
    match timeout(LEASE * 200, join_all(callers)).await {
        Ok(ends) => world.expect(ends.iter().all(Result::is_ok), || "a caller panicked".into()),
        Err(_) => return world.expect(false, || "a caller waits for ever".into()),
    }

    // Only a request that comes after its withdrawal, or a withdrawal that fails, costs a lease.
    if world.weather == Weather::Storm {
        sleep_until(world.storm_ends).await;
        sleep(LATEST * 2 + LEASE * 2).await;
    }
    sleep(Duration::from_millis(200)).await;
    world.expect(world.store.stored() == 0, || "a claim is left behind".into());
    let requests = world.requests();
    sleep(LEASE * 2).await;
    world.expect(world.requests() == requests, || "an idle client sends requests".into());

    drop(clients);
    sleep(LEASE).await;
    world.expect(Handle::current().metrics().num_alive_tasks() == 0, || "a task lives on".into());
}

fn run(weather: Weather, seed: u64) -> Arc<World> {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut rng = Rng::with_seed(seed);
        let world = Arc::new(World::new(weather, &mut rng));
        simulate(world.clone(), rng).await;
        world
    })
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("FENCELOCK_SIM_SEEDS") else { return 0..1000 };
    let (first, end) = range.split_once("..").expect("FENCELOCK_SIM_SEEDS is a range, as in 0..50");
    first.parse().unwrap()..end.parse().unwrap()
}

fn keeps_the_promises(weather: Weather) {
    let (mut grants, mut hand_offs) = (0, 0);
    for seed in seeds() {
        let world = run(weather, seed);
        let (history, broken) = world.history();
        assert!(
            !broken,
            "{weather:?} fails with FENCELOCK_SIM_SEEDS={seed}..{}, after:\n{}",
            seed + 1,
            history[history.len().saturating_sub(25)..].join("\n")
        );
        grants += world.grants();
        hand_offs += world.past().hand_offs;
    }
    println!("{weather:?}: {grants} grants, {hand_offs} of them by a hand-off inside a client");
    assert!(hand_offs >= seeds().count() / 20, "too few hand-offs to show anything");
    assert!(grants > seeds().count(), "too few grants to show anything");
}

#[test]
fn promises_hold_and_hand_offs_are_prompt_on_a_sound_network() {
    keeps_the_promises(Weather::Calm);
}

#[test]
fn single_faults_go_unnoticed() {
    keeps_the_promises(Weather::Showers);
}

#[test]
fn promises_hold_through_outages_and_late_requests() {
    keeps_the_promises(Weather::Storm);
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..30 {
        assert_eq!(run(Weather::Storm, seed).history(), run(Weather::Storm, seed).history());
    }
}
