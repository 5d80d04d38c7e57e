//! Files that are deleted or replaced while they are in use.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use futures_util::future::join_all;
use lock_core::store::{Moment, Op, State, StoreError};
use lock_core::{Error, Loss};
use lock_tests::Harness;
use lock_tests::servers::sqlite::{Single, single};
use lock_tests::servers::{Setup, eventually};
use lock_tests::worker::{JOB, Report, now};

use crate::client::{File, apply, claim};
use crate::fleet::Fleet;

const SHORT_LEASE: &str = "lease=2s";

/// Runs `case` for each way to lose a file, side by side.
async fn for_each_fault(case: impl AsyncFn(&Single, &str)) {
    let turn = File::new().await;
    join_all(turn.faults().into_iter().map(async |fault| case(&single().await, fault).await)).await;
}

/// Starts a process that holds [`JOB`], and gives its token.
async fn holder(url: &str) -> (Fleet, u64) {
    let mut fleet = Fleet::start(1, "hold", url, &[]);
    let held = |report| if let Report::Held(grant, _) = report { Some(grant.token) } else { None };
    let token = fleet.until(held).await;
    (fleet, token)
}

#[tokio::test]
async fn holder_loses_its_lock_before_a_newcomer_gets_it() {
    for_each_fault(async |file, fault| {
        let url = file.url_with(SHORT_LEASE);
        let (mut old, old_token) = holder(&url).await;
        file.strike(fault).await;
        let newcomer = fencelock::connect_lazy(&url).unwrap();
        let guard = newcomer.lock(JOB).await.unwrap();
        let granted = now();

        old.until_count(1, |report| *report == Report::Released(false)).await;
        let held_late = |report: &Report| matches!(report, Report::Held(_, at) if *at > granted);
        assert_eq!(old.count(held_late), 0, "{fault}: two holders");
        assert!(u64::from(guard.token()) > old_token, "{fault}: the token fell");
        assert_eq!(file.sql("PRAGMA integrity_check").await, ["ok"], "{fault}");
    })
    .await;
}

#[tokio::test]
async fn nobody_is_granted_until_the_last_lease_from_the_old_file_has_ended() {
    for_each_fault(async |file, fault| {
        let (old, new, held) = (file.backend(SHORT_LEASE), file.backend(SHORT_LEASE), claim(JOB));
        let until = apply(&*old, Op::Join(held.clone())).await.unwrap().until().unwrap();
        file.strike(fault).await;
        let refused = new.connect().await;
        assert!(
            matches!(&refused, Err(StoreError::Overloaded(why)) if why.contains("deleted or replaced")),
            "{fault}: {refused:?}"
        );

        assert_eq!(old.renew(std::slice::from_ref(&held)).await, [Ok(State::Gone)], "{fault}");
        assert_eq!(apply(&*old, Op::Withdraw(held)).await, Ok(State::Gone), "{fault}");
        let state = eventually("a grant", || async { apply(&*new, Op::Try(claim("other"))).await.ok() });
        assert!(matches!(state.await, State::Held { .. }), "{fault}");
        assert!(Moment::now() >= until, "{fault}: granted while the old lease ran");
        assert_eq!(apply(&*old, Op::Try(claim("other"))).await, Ok(State::Busy), "{fault}");
    })
    .await;
}

#[tokio::test]
async fn waiter_follows_into_the_new_file_and_keeps_the_token_offset() {
    const OFFSET: u64 = 1 << 60;
    let file = File::new().await;
    file.client(&format!("token_offset={OFFSET}")).await.close().await.unwrap();
    let (first, second) = (file.client(SHORT_LEASE).await, file.client(SHORT_LEASE).await);
    let old = first.lock(JOB).await.unwrap();
    let delete = async {
        let waits = || async { first.inspect(JOB).await.unwrap().waiters.pop() };
        eventually("the second waits", waits).await;
        file.delete(&[""]);
        old.lost().await
    };
    let (new, lost) = tokio::join!(second.lock(JOB).into_future(), delete);
    assert!(matches!(lost, Error::Lost { cause: Loss::Gone, .. }), "{lost:?}");
    assert!(u64::from(old.token()) > OFFSET && new.unwrap().token() > old.token());
}

#[tokio::test]
async fn log_of_a_killed_holder_neither_delays_nor_damages_a_new_file() {
    let file = File::new().await;
    let (mut old, old_token) = holder(&file.url()).await;
    old.workers[0].kill().await;
    file.delete(&[""]);
    assert!(file.path("-wal").metadata().unwrap().len() > 0 && file.path("-shm").exists());

    let state = apply(&*file.backend(""), Op::Try(claim(JOB))).await;
    assert!(
        matches!(state, Ok(State::Held { token, .. }) if u64::from(token) > old_token),
        "{state:?}"
    );
    assert_eq!(file.sql("PRAGMA integrity_check").await, ["ok"]);
}

#[tokio::test]
async fn old_log_is_not_replayed_into_a_database_that_was_moved_into_place() {
    let (file, theirs) = (File::new().await, single().await);
    theirs.sql("CREATE TABLE orders AS SELECT 'one' AS item").await;
    let old = file.backend(SHORT_LEASE);
    apply(&*old, Op::Join(claim(JOB))).await.unwrap();
    std::fs::rename(theirs.path(""), file.path("")).unwrap();

    let outcome = || async {
        Some(old.connect().await)
            .filter(|outcome| !matches!(outcome, Err(StoreError::Overloaded(_))))
    };
    let outcome = eventually("the client has let go", outcome).await;
    assert!(
        matches!(&outcome, Err(StoreError::Unfit(why)) if why.contains("another program")),
        "{outcome:?}"
    );
    assert_eq!(file.sql("SELECT item FROM orders").await, ["one"]);
}

#[tokio::test]
async fn deleting_one_file_does_not_hold_up_another_in_the_directory() {
    let file = File::new().await;
    let old = file.backend("");
    old.connect().await.unwrap();
    file.delete(&[""]);
    let neighbour = file.open(format!("{}2", file.url()).parse().unwrap());
    assert_eq!(neighbour.connect().await, Ok(()));
}

/// Or a child that outlives its parent would keep all clients waiting once the log is next deleted.
#[tokio::test]
async fn forked_child_does_not_keep_its_parents_lock_on_the_directory() {
    let file = File::new().await;
    let store = file.backend("");
    store.connect().await.unwrap();
    let directory = file.path("").parent().unwrap().canonicalize().unwrap();
    let is_the_directory = |fd: &i32| {
        std::fs::read_link(format!("/proc/self/fd/{fd}")).is_ok_and(|to| to == directory)
    };
    let descriptor = (0..4096).find(is_the_directory).expect("the client has the directory open");

    let mut child = Command::new("true");
    let check = move || {
        // SAFETY: The descriptor is open in the child as it is in the parent.
        let found = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(descriptor) })?;
        let is_inherited = rustix::fs::FileType::from_raw_mode(found.st_mode).is_dir();
        if is_inherited { Err(ErrorKind::IsADirectory.into()) } else { Ok(()) }
    };
    // SAFETY: The check runs between `fork` and `exec`, and makes only one system call.
    assert!(unsafe { child.pre_exec(check) }.status().is_ok(), "the child has the directory open");
}
