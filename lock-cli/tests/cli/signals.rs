//! Signals that are sent to `fencelock run`.

use std::time::Duration;

use lock_tests::servers::eventually;
use rustix::process::{Signal, kill_process};
use tokio::time::sleep;

use crate::stage::{Ended, FENCELOCK, JOB, LEASE, Process, Stage, is_alive, until_gone};

pub(crate) async fn signal_is_passed_on_and_the_lock_held_until_the_command_ends(stage: &Stage) {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1] {
        let trap = format!("trap 'echo caught; read line; exit 3' {}", signal.as_raw());
        let line = format!("{trap}; echo started; while :; do sleep 0.05; done");
        let mut holder = stage.start(&["run", JOB, "-c", &line]);
        holder.read_until("started\n").await;
        holder.signal(signal);
        holder.read_until("caught\n").await;
        assert_eq!(stage.run(&["run", "-n", JOB, "true"]).await.status, Some(1));
        holder.send("\n").await;
        assert_eq!(holder.end().await, Ended::quietly(3, ""));
        assert!(stage.is_free().await);
    }
}

pub(crate) async fn signal_ends_what_the_command_leaves_behind(stage: &Stage) {
    let line = r#"sh -c 'trap "" TERM; echo $$; exec sleep 300'; echo never"#;
    let mut holder = stage.start(&["run", JOB, "-c", line]);
    let grandchild = holder.read_pid().await;
    holder.signal(Signal::TERM);
    let _next = stage.locks.lock(JOB).await.unwrap();
    assert!(!is_alive(grandchild));
    assert_eq!(holder.end().await, Ended::quietly(143, ""));
}

pub(crate) async fn signal_during_the_wait_withdraws_the_claim(stage: &Stage) {
    let _guard = stage.locks.lock(JOB).await.unwrap();
    let waiter = stage.start(&["run", JOB, "echo", "ran"]);
    stage.until_waiting(1).await;
    waiter.signal(Signal::TERM);
    assert_eq!(waiter.end().await, Ended::quietly(143, ""));
    assert_eq!(stage.queue().await.waiters, []);
}

pub(crate) async fn work_cut_short_after_the_command_has_ended_is_no_success(stage: &Stage) {
    let mut holder = stage.start(&["run", "--cooldown=1h", JOB, "-c", "sleep 300 & echo $$"]);
    until_gone(holder.read_pid().await).await;
    holder.signal(Signal::TERM);
    assert_eq!(holder.end().await, Ended::quietly(143, ""));
    let again = stage.run(&["run", "--cooldown=1h", JOB, "echo", "ran"]).await;
    assert_eq!(again, Ended::quietly(0, "ran\n"));
}

pub(crate) async fn work_cut_short_by_a_signal_to_the_group_is_no_success(stage: &Stage) {
    // No renewal falls due while the holder is stopped.
    let url = stage.url.replace(&format!("={}ms", LEASE.as_millis()), "=1h") + "&safety=relaxed";
    let line = r#"exec "$0" run --verbose --cooldown=1h job -c 'sleep 300 & echo $PPID' 2>&1"#;
    let mut holder = Process::start("sh", &["-c", line, FENCELOCK], &url);
    holder.read_until("with token").await;
    holder.read_until("\n").await;
    let supervisor = holder.read_pid().await;
    holder.read_until("(see -o)\n").await;

    // The supervisor sees the work end before the holder can tell it why.
    holder.signal(Signal::STOP);
    holder.signal_group(Signal::TERM);
    eventually("the supervisor ends", || async { (!is_alive(supervisor)).then_some(()) }).await;
    holder.signal(Signal::CONT);
    assert_eq!(holder.end().await, Ended::quietly(143, ""));
    let again = Process::start(FENCELOCK, &["run", "--cooldown=1h", JOB, "echo", "ran"], &url);
    assert_eq!(again.end().await, Ended::quietly(0, "ran\n"));
}

/// Counts SIGTERMs, and prints the count at SIGUSR1. It first prints its parent's id and its own.
const COUNT_TERMS: &str = "n=0; trap 'n=$((n+1)); echo caught' TERM; trap 'echo n=$n.; exit 3' USR1; \
    echo $PPID; echo $$; while :; do sleep 0.02; done";

/// systemd stops a service in this way.
pub(crate) async fn signal_to_every_process_reaches_each_once(stage: &Stage) {
    let mut holder = stage.start(&["run", JOB, "-c", COUNT_TERMS]);
    let (supervisor, command) = (holder.read_pid().await, holder.read_pid().await);
    // The command is first, so that a second signal cannot merge with this one.
    kill_process(command, Signal::TERM).unwrap();
    holder.read_until("caught\n").await;
    kill_process(supervisor, Signal::TERM).unwrap();
    holder.signal(Signal::TERM);
    sleep(Duration::from_millis(500)).await;
    holder.signal(Signal::USR1);
    assert_eq!(holder.end().await, Ended::quietly(3, "n=1.\n"));
}

pub(crate) async fn second_signal_to_the_supervisor_too_is_passed_on(stage: &Stage) {
    let mut holder = stage.start(&["run", JOB, "-c", COUNT_TERMS]);
    let supervisor = holder.read_pid().await;
    for _ in 0..2 {
        kill_process(supervisor, Signal::TERM).unwrap();
        holder.signal(Signal::TERM);
        sleep(Duration::from_millis(500)).await;
    }
    holder.read_until("caught\n").await;
    holder.signal(Signal::USR1);
    assert_eq!(holder.end().await.status, Some(3));
}
