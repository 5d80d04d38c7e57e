//! A program that forks while it holds locks through the blocking API.
//!
//! Both processes check what they see, and a failed check reaches the test as a panic's report.

use fencelock::blocking::{self, Guard, Locks};
use fencelock::{Error, Loss};
use rustix::process::{WaitOptions, wait};

use crate::die_with_parent;

/// The child releases its copy of the first guard, and drops its copy of the second.
const INHERITED: [&str; 2] = ["released", "dropped"];

/// The lock that the child takes with a client of its own.
const CHILDS_OWN: &str = "child";

pub fn fork_while_holding(url: &str) {
    let locks = blocking::connect(url).unwrap();
    let guards = INHERITED.map(|name| locks.lock(name).acquire().unwrap());
    // SAFETY: the only other threads are the library's, which is under test, and one that waits for
    // input. The child never reads that input.
    match unsafe { libc::fork() } {
        -1 => panic!("cannot fork: {}", std::io::Error::last_os_error()),
        0 => child(url, locks, guards),
        _ => parent(&locks, guards),
    }
}

/// The ZooKeeper driver needs a thread that a forked child lacks and cannot start again, and SQLite
/// would believe that it has the parent's file locks. So there a new client must fail, with an error
/// that says why.
fn child_can_connect(locks: &Locks) -> bool {
    !matches!(locks.config().scheme(), "zookeeper" | "sqlite")
}

fn child(url: &str, inherited: Locks, [released, dropped]: [Guard; 2]) {
    die_with_parent();
    assert!(!released.is_held() && !dropped.is_held(), "the child holds its parent's locks");
    assert!(matches!(released.lost(), Error::Lost { cause: Loss::Forked, .. }));
    assert!(matches!(released.release(), Err(Error::Lost { cause: Loss::Forked, .. })));
    drop(dropped);
    assert!(matches!(inherited.lock(CHILDS_OWN).acquire(), Err(Error::Forked)));
    assert_eq!(inherited.inspect(CHILDS_OWN), Err(Error::Forked));
    let can_connect = child_can_connect(&inherited);
    drop(inherited);

    if !can_connect {
        let refused = blocking::connect(url).unwrap_err();
        assert!(matches!(&refused, Error::Config(why) if why.contains("fork")), "{refused}");
        std::process::exit(0);
    }
    let locks = blocking::connect(url).unwrap();
    let _guard = locks.lock(CHILDS_OWN).acquire().unwrap();
    for name in INHERITED {
        assert!(locks.try_lock(name).acquire().unwrap().is_none(), "{name:?} is free");
    }
    // This leaves the child's claim in the store, for the parent to meet.
    std::process::exit(0);
}

fn parent(locks: &Locks, guards: [Guard; 2]) {
    let (_, status) = wait(WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "the child failed");
    if child_can_connect(locks) {
        // If both had drawn the same claim id, the store would take this for the child's claim.
        assert!(locks.try_lock(CHILDS_OWN).acquire().unwrap().is_none());
    }

    // The parent's renewals must still work, on connections of which the child had copies.
    std::thread::sleep(locks.config().lease());
    for (name, guard) in INHERITED.into_iter().zip(guards) {
        guard.check().unwrap();
        assert_eq!(locks.inspect(name).unwrap().holders[0].token, Some(guard.token()));
        guard.release().unwrap();
    }
}
