//! The blocking API, from plain threads.
#![cfg(feature = "blocking")]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fencelock::blocking::Locks;
use fencelock::{Error, Loss, MemoryStore, Run};

const LEASE: Duration = Duration::from_secs(1);

#[cfg(test)]
fn clients() -> (MemoryStore, Locks, Locks) {
    let store = MemoryStore::new().client("memory://?lease=1s").unwrap();
    (store.clone(), Locks::new(store.clone()).unwrap(), Locks::new(store).unwrap())
}

#[test]
fn renewal_goes_on_while_the_caller_computes() {
    let (_, a, b) = clients();
    let work = |_| {
        thread::sleep(LEASE * 2);
        Ok::<_, Error>(b.try_lock("x").acquire()?.is_none())
    };
    assert_eq!(a.lock("x").run(work), Ok(true));
    assert!(b.try_lock("x").acquire().unwrap().is_some());
}

#[test]
fn work_that_outlasts_its_lock_is_an_error() {
    let (store, a, _) = clients();
    let work = |held: fencelock::Held| {
        store.expire("x");
        while held.is_held() {
            thread::yield_now();
        }
        Ok(())
    };
    assert!(matches!(a.lock("x").run(work), Err(Error::Lost { cause: Loss::Gone, .. })));
}

#[test]
fn dropping_the_last_handle_leaves_no_claim() {
    let (store, a, _) = clients();
    let guard = a.lock("x").acquire().unwrap();
    drop(a);
    assert!(guard.is_held());
    drop(guard);
    assert_eq!(store.stored(), 0);
}

#[test]
fn options_reach_the_async_request() {
    let (_, a, b) = clients();
    let _readers = [&a, &b].map(|locks| locks.try_lock("r").shared().acquire().unwrap().unwrap());
    let _slots = [&a, &b].map(|locks| locks.try_lock("s").slots(2).acquire().unwrap().unwrap());
    assert!(matches!(
        a.lock_all(["a", "s"]).timeout(LEASE / 50).acquire(),
        Err(Error::TimedOut { .. })
    ));
    assert!(matches!(
        a.lock("m").max_hold(LEASE / 50).acquire().unwrap().lost(),
        Error::Lost { cause: Loss::MaxHold, .. }
    ));
    let owner = a.owner();
    let (outer, inner) = (owner.lock("o").acquire().unwrap(), owner.lock("o").acquire().unwrap());
    assert_eq!(outer.token(), inner.token());
    let _taken = b.lock("o").takeover_after(LEASE / 50).acquire().unwrap();
    assert!(matches!(outer.release(), Err(Error::Lost { cause: Loss::Revoked, .. })));
}

#[test]
fn threads_share_one_load_and_one_run() {
    let (_, a, b) = clients();
    let (cache, loads, runs) = (OnceLock::new(), AtomicUsize::new(0), AtomicUsize::new(0));
    let caller = |locks: &Locks| {
        let load = |_| {
            loads.fetch_add(1, SeqCst);
            thread::sleep(LEASE / 10);
            Ok::<_, Error>(*cache.get_or_init(|| 42))
        };
        assert_eq!(locks.lock("x").single_flight(|| Ok(cache.get().copied()), load), Ok(42));
        if locks.lock("job").cooldown(LEASE * 600).run(|_| Ok::<_, Error>(())) == Ok(Run::Ran(())) {
            runs.fetch_add(1, SeqCst);
        }
    };
    thread::scope(|scope| {
        [&a, &b].repeat(8).into_iter().for_each(|locks| drop(scope.spawn(|| caller(locks))))
    });
    assert_eq!((loads.into_inner(), runs.into_inner()), (1, 1));
}

#[test]
fn leader_campaigns_again_and_stops_on_its_flag() {
    let (store, a, b) = clients();
    let (shutdown, mut terms) = (AtomicBool::new(false), 0);
    let work = |held: fencelock::Held| {
        terms += 1;
        assert_eq!(b.follow("x").next().unwrap()?.unwrap().token, Some(held.token()));
        match terms {
            1 => assert!(store.expire("x")),
            _ => shutdown.store(true, SeqCst),
        }
        while held.is_held() && !shutdown.load(SeqCst) {
            thread::yield_now();
        }
        Ok::<_, Error>(terms)
    };
    assert_eq!(a.lock("x").lead(&shutdown, work), Ok(Some(2)));
    assert_eq!(a.lock("x").lead(&shutdown, |_| Ok::<_, Error>(())), Ok(None));
}

#[tokio::test]
async fn calls_from_async_code_neither_panic_nor_hang() {
    let locks = fencelock::blocking::connect("memory://").unwrap();
    for _ in 0..300 {
        assert_eq!(locks.lock("x").acquire().unwrap().release(), Ok(()));
    }
}

#[test]
fn work_of_any_type_runs_and_a_cooldown_is_shown() {
    let (_, a, b) = clients();
    assert_eq!(a.lock("x").with(|_| b.try_lock("x").with(|_| ())), Ok(Ok(None)));
    assert_eq!(a.lock("x").cooldown(LEASE * 60).with(|_| ()), Ok(Run::Ran(())));
    assert!(b.inspect_cooldown("x").unwrap().is_some_and(|cooldown| cooldown.left > LEASE));
    assert_eq!((b.list_cooldowns("").unwrap().len(), b.clear_cooldown("x")), (1, Ok(true)));
}

#[test]
fn threads_share_one_load_while_the_store_is_down() {
    let ((store, locks, _), loads, looks) = (clients(), AtomicUsize::new(0), AtomicUsize::new(0));
    store.set_down(true);
    assert!(!locks.health().is_up());
    let look = || Ok::<_, Error>((looks.fetch_add(1, SeqCst), None).1);
    let load = |_| {
        while looks.load(SeqCst) <= 8 {
            thread::yield_now();
        }
        thread::sleep(LEASE / 2);
        Ok(loads.fetch_add(1, SeqCst))
    };
    thread::scope(|scope| {
        let get = || assert_eq!(locks.lock("x").fail_open().single_flight(look, load), Ok(0));
        (0..8).for_each(|_| drop(scope.spawn(get)));
    });
}
