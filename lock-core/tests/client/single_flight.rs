//! `single_flight` when the origin or the store has a bad day.

use std::cell::Cell;
use std::future::{pending, ready};
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::StoreError;
use lock_core::{Error, Held, Locks, Loss, MemoryStore};
use tokio::time::{Instant, sleep, timeout};

use crate::remote::{Link, Remote};

const LOAD: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);

/// Stands for the origin's own error.
const ORIGIN_DOWN: Error = Error::Forked;

/// An origin whose values are never cached.
#[derive(Default)]
struct Origin {
    loads: Cell<usize>,
    unlocked_loads: Cell<usize>,
}

impl Origin {
    async fn load(&self, result: Result<u8, Error>) -> Result<u8, Error> {
        self.loads.update(|loads| loads + 1);
        sleep(LOAD).await;
        result
    }

    async fn get(&self, locks: &Locks, result: Result<u8, Error>) -> Result<u8, Error> {
        locks.lock("x").single_flight(|| ready(Ok(None)), |_| self.load(result)).await
    }

    async fn get_failing_open(&self, locks: &Locks) -> Result<u8, Error> {
        let load = |held: Option<Held>| {
            self.unlocked_loads.update(|loads| loads + usize::from(held.is_none()));
            self.load(Ok(7))
        };
        locks.lock("x").fail_open().single_flight(|| ready(Ok(None)), load).await
    }
}

fn fleet() -> [Locks; 4] {
    let store = MemoryStore::new();
    [(); 4].map(|()| Locks::new(store.clone()))
}

fn remote() -> (Locks, Link, MemoryStore) {
    let remote = Remote::new("");
    let (link, memory) = (remote.link.clone(), remote.memory.clone());
    (Locks::new(remote), link, memory)
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_not_cached_is_loaded_once_in_each_process() {
    let (fleet, origin) = (fleet(), Origin::default());
    let calls = fleet.iter().cycle().take(200).map(|locks| origin.get(locks, Ok(7)));
    assert_eq!((join_all(calls).await, origin.loads.get()), (vec![Ok(7); 200], 4));
    assert_eq!((origin.get(&fleet[0], Ok(8)).await, origin.loads.get()), (Ok(8), 5));
}

#[tokio::test(start_paused = true)]
async fn a_failing_origin_fails_every_caller_after_two_loads() {
    let (locks, origin) = (Locks::new(MemoryStore::new()), Origin::default());
    let results = join_all((0..50).map(|_| origin.get(&locks, Err(ORIGIN_DOWN)))).await;
    assert_eq!((&results[..2], origin.loads.get()), (&[Err(ORIGIN_DOWN), Err(ORIGIN_DOWN)][..], 2));
    assert!(results[2..].iter().all(|result| matches!(result, Err(Error::LoadFailed { .. }))));
    assert_eq!(origin.get(&locks, Ok(7)).await, Ok(7), "the failure was remembered");
}

#[tokio::test(start_paused = true)]
async fn a_failing_origin_costs_a_fleet_one_load_more_than_it_has_processes() {
    let (fleet, origin, start) = (fleet(), Origin::default(), Instant::now());
    let calls = fleet.iter().cycle().take(1000).map(|locks| origin.get(locks, Err(ORIGIN_DOWN)));
    assert!(join_all(calls).await.iter().all(Result::is_err));
    assert_eq!((origin.loads.get(), start.elapsed()), (5, LOAD * 5));
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_panics_counts_as_failed() {
    let locks = Locks::new(MemoryStore::new());
    let load = async |_| -> Result<u8, Error> {
        sleep(LOAD).await;
        // Unlike `panic!`, this prints nothing.
        std::panic::resume_unwind(Box::new(()))
    };
    let call = |_| tokio::spawn(locks.lock("x").single_flight(|| ready(Ok(None)), load));
    let panics = join_all((0..50).map(call)).await.into_iter().filter(Result::is_err);
    assert_eq!(panics.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_caller_prefers_what_its_own_look_finds() {
    let (locks, is_cached) = (Locks::new(MemoryStore::new()), Cell::new(false));
    let get = |key: u8| {
        let is_cached = &is_cached;
        let load = move |_| async move {
            sleep(LOAD).await;
            is_cached.set(true);
            Ok::<_, Error>(key)
        };
        locks
            .lock("all keys")
            .single_flight(move || ready(Ok(is_cached.get().then_some(key))), load)
    };
    assert_eq!(join_all([1, 2].map(get)).await, [Ok(1), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn calls_with_other_names_or_another_type_share_no_value() {
    async fn get<T: Clone + Send + 'static>(locks: &Locks, names: &[&str], value: T) -> T {
        let load = async |_| (sleep(LOAD).await, Ok::<_, Error>(value)).1;
        locks.lock_all(names).single_flight(|| ready(Ok(None)), load).await.unwrap()
    }
    let locks = &Locks::new(MemoryStore::new());
    let values =
        tokio::join!(get(locks, &["x"], 1), get(locks, &["x"], "two"), get(locks, &["x", "y"], 3));
    assert_eq!(values, (1, "two", 3));
}

#[tokio::test(start_paused = true)]
async fn failing_open_still_loads_under_the_lock_while_the_store_works() {
    let (fleet, origin, start) = (fleet(), Origin::default(), Instant::now());
    join_all(fleet.iter().cycle().take(40).map(|locks| origin.get_failing_open(locks))).await;
    assert_eq!((origin.unlocked_loads.get(), start.elapsed()), (0, LOAD * 4));
}

const OUTAGES: [fn(&Link); 5] = [
    |link| link.state().error = Some(StoreError::Unavailable("refused".into())),
    |link| link.state().error = Some(StoreError::Full("no memory".into())),
    |link| link.state().is_paused = true,
    |link| link.state().hung_shard = Some('x'),
    |link| link.state().round_trip = SECOND * 2,
];

#[tokio::test(start_paused = true)]
async fn failing_open_loads_once_and_soon_in_any_outage() {
    for outage in OUTAGES {
        let ((locks, link, _), origin, start) = (remote(), Origin::default(), Instant::now());
        outage(&link);
        let values = join_all((0..250).map(|_| origin.get_failing_open(&locks))).await;
        assert_eq!(
            (values, origin.loads.get(), origin.unlocked_loads.get()),
            (vec![Ok(7); 250], 1, 1)
        );
        assert!(start.elapsed() < LOAD + SECOND, "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn failing_open_notices_an_outage_that_begins_during_the_wait() {
    for outage in OUTAGES {
        let ((locks, link, memory), origin, start) = (remote(), Origin::default(), Instant::now());
        let _elsewhere = Locks::new(memory).lock("x").await.unwrap();
        let fail = async { (sleep(SECOND).await, outage(&link)) };
        assert_eq!(tokio::join!(origin.get_failing_open(&locks), fail).0, Ok(7));
        assert!(
            (SECOND + LOAD..SECOND * 2 + LOAD).contains(&start.elapsed()),
            "{:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn failing_open_keeps_a_load_through_an_outage_but_not_past_its_max_hold() {
    let (locks, link, _) = remote();
    let (miss, start) = (|| ready(Ok::<_, Error>(None)), Instant::now());
    let slow = async |_| (sleep(SECOND * 30).await, Ok(7)).1;
    let bounded = locks.lock("x").max_hold(SECOND).fail_open().single_flight(miss, slow).await;
    assert!(matches!(bounded, Err(Error::Lost { cause: Loss::MaxHold, .. })), "{bounded:?}");
    let hang = |held| (link.state().hung_shard = Some('x'), slow(held)).1;
    assert_eq!(locks.lock("x").fail_open().single_flight(miss, hang).await, Ok(7));
    assert!(start.elapsed() < SECOND * 32);
}

#[tokio::test(start_paused = true)]
async fn callers_that_fail_open_do_not_each_load_at_their_timeout() {
    let ((locks, link, _), origin) = (remote(), Origin::default());
    OUTAGES[0](&link);
    let request = || locks.lock("x").timeout(SECOND).fail_open();
    let get = |_| request().single_flight(|| ready(Ok(None)), |_| origin.load(Ok(7)));
    let results = join_all((0..20).map(get)).await;
    assert_eq!((&results[0], origin.loads.get()), (&Ok(7), 1));
    assert!(results[1..].iter().all(|result| matches!(result, Err(Error::TimedOut { .. }))));
}

#[tokio::test(start_paused = true)]
async fn failing_open_does_not_hide_a_wrong_password() {
    let (locks, link, _) = remote();
    link.state().error = Some(StoreError::Denied("wrong password".into()));
    let result = Origin::default().get_failing_open(&locks).await;
    assert!(matches!(result, Err(Error::Denied { .. })), "{result:?}");
}

#[tokio::test(start_paused = true)]
async fn max_hold_also_bounds_a_load_without_the_lock() {
    let (locks, link, _) = remote();
    OUTAGES[0](&link);
    let request = locks.lock("x").max_hold(SECOND).fail_open();
    let hung = request.single_flight(|| ready(Ok::<Option<u8>, _>(None)), |_| pending());
    let result = timeout(SECOND * 60, hung).await.unwrap();
    assert!(matches!(result, Err(Error::Lost { cause: Loss::MaxHold, .. })), "{result:?}");
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_on_a_hung_origin_do_not_each_load() {
    let (locks, origin) = (Locks::new(MemoryStore::new()), Origin::default());
    let call = async |number: u32| {
        sleep(LOAD / 200 * number).await;
        timeout(LOAD / 2, origin.get(&locks, Ok(7))).await
    };
    join_all((0..50).map(call)).await;
    assert_eq!(origin.loads.get(), 4);
}
