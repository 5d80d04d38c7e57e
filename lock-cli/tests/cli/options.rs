//! `run` when nothing goes wrong.

use rustix::process::{Signal, kill_process};

use crate::stage::{Ended, JOB, LEASE, Stage, is_alive, until_gone};

pub(crate) async fn holder_outlasts_its_lease_and_the_waiter_follows(stage: &Stage) {
    let holder = stage.holder(&[]).await;
    let waiter = stage.start(&["run", JOB, "printenv", "FENCELOCK_TOKEN"]);
    stage.until_waiting(1).await;
    let token = stage.queue().await.holders[0].token.unwrap();

    assert_eq!(stage.run(&["run", "-n", JOB, "echo"]).await, Ended::quietly(1, ""));
    let wait = (LEASE.as_secs_f64() * 1.5).to_string();
    assert_eq!(stage.run(&["run", "-E9", "-w", &wait, JOB, "echo"]).await, Ended::quietly(9, ""));

    holder.finish().await;
    let Ended { status, output, errors } = waiter.end().await;
    assert_eq!((status, &*errors), (Some(0), ""));
    assert!(token < output.parse().unwrap());
    assert!(stage.is_free().await);
}

pub(crate) async fn slots_admit_that_many(stage: &Stage) {
    let (first, second) = (stage.holder(&["--slots=2"]).await, stage.holder(&["--slots=2"]).await);
    let status = async |slots: &str| stage.run(&["run", "-n", slots, JOB, "true"]).await.status;
    assert_eq!((status("--slots=2").await, status("--slots=3").await), (Some(1), Some(64)));
    first.finish().await;
    assert_eq!(status("--slots=2").await, Some(0));
    second.finish().await;
}

pub(crate) async fn cooldown_skips_only_after_a_success(stage: &Stage) {
    let run = async |line: &str| stage.run(&["run", "--cooldown", "1h", JOB, "-c", line]).await;
    assert_eq!(run("exit 3").await, Ended::quietly(3, ""));
    assert_eq!(run("echo ran").await, Ended::quietly(0, "ran\n"));
    assert_eq!(run("echo ran; exit 3").await, Ended::quietly(0, ""));
}

pub(crate) async fn lock_is_held_for_what_the_command_leaves_behind(stage: &Stage) {
    let line = "exec 3<&0; setsid sh -c 'read line <&3; echo done' & echo $$; exit 5";
    let mut holder = stage.start(&["run", JOB, "-c", line]);
    until_gone(holder.read_pid().await).await;
    assert_eq!(stage.run(&["run", "-w", "0.5", JOB, "true"]).await.status, Some(1));
    holder.send("\n").await;
    assert_eq!(holder.end().await, Ended::quietly(5, "done\n"));
}

pub(crate) async fn close_releases_and_spares_what_the_command_leaves_behind(stage: &Stage) {
    let mut holder = stage.start(&["run", "-o", JOB, "-c", "sleep 300 >&- 2>&- & echo $!"]);
    let daemon = holder.read_pid().await;
    assert_eq!(holder.end().await, Ended::quietly(0, ""));
    assert!(stage.is_free().await && is_alive(daemon));
    kill_process(daemon, Signal::KILL).unwrap();
}
