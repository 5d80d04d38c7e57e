//! The work never outlives the lock.

use fencelock::Config;
use lock_tests::servers::{Proxy, eventually};
use rustix::process::{Pid, Signal, getsid, kill_process};

use crate::stage::{Ended, FENCELOCK, JOB, Process, Stage, is_alive};

/// Work that only SIGKILL ends: a child, its child, and an orphan in a session of its own.
///
/// It prints its supervisor's id and theirs, and later what it is told.
const STUBBORN: &str = r#"
    echo $PPID
    trap '' TERM HUP
    sleep 300 & echo $!
    (setsid sh -c 'echo $$; exec sleep 300' &)
    trap 'echo told' TERM
    echo $$
    while :; do wait; sleep 1; done 2>/dev/null
"#;

struct Work {
    holder: Process,
    supervisor: Pid,
    pids: [Pid; 3],
}

impl Work {
    async fn start(url: &str, options: &[&str]) -> Self {
        let args = [&["run"], options, &[JOB, "-c", STUBBORN]].concat();
        let mut holder = Process::start(FENCELOCK, &args, url);
        let supervisor = holder.read_pid().await;
        let pids = [holder.read_pid().await, holder.read_pid().await, holder.read_pid().await];
        let is_apart = || async { (getsid(Some(supervisor)) == Ok(supervisor)).then_some(()) };
        eventually("the supervisor has left the group", is_apart).await;
        assert!(pids.into_iter().all(is_alive));
        Self { holder, supervisor, pids }
    }

    /// Queues up, lets `fault` happen, and looks for the work at the moment of the grant.
    async fn is_gone_by_the_next_grant(&self, stage: &Stage, fault: impl Future<Output = ()>) {
        let next = async {
            let _guard = stage.locks.lock(JOB).await.unwrap();
            assert_eq!(self.pids.map(is_alive), [false; 3], "work is left at the next grant");
        };
        let fault = async {
            stage.until_waiting(1).await;
            fault.await;
        };
        tokio::join!(next, fault);
    }

    async fn was_told_and_lost(self, cause: &str) {
        let Ended { status, output, errors } = self.holder.end().await;
        assert_eq!((status, &*output), (Some(76), "told\n"), "{errors}");
        assert!(errors.contains(cause), "{errors}");
    }
}

async fn break_it(stage: &Stage) {
    let ended = stage.run(&["break", JOB]).await;
    assert!(ended.status == Some(0) && ended.output.contains("revoked token"), "{ended:?}");
}

pub(crate) async fn break_stops_all_work_before_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &[]).await;
    work.is_gone_by_the_next_grant(stage, break_it(stage)).await;
    work.was_told_and_lost("revoked").await;
}

pub(crate) async fn break_under_a_cooldown_stops_all_work_and_leaves_no_stamp(stage: &Stage) {
    let work = Work::start(&stage.url, &["--cooldown", "1h"]).await;
    work.is_gone_by_the_next_grant(stage, break_it(stage)).await;
    work.was_told_and_lost("revoked").await;
    let again = stage.run(&["run", "--cooldown", "1h", JOB, "echo", "ran"]).await;
    assert_eq!(again, Ended::quietly(0, "ran\n"));
}

pub(crate) async fn partition_stops_all_work_before_the_next_grant(stage: &Stage) {
    let port = stage.url.parse::<Config>().unwrap().hosts()[0].port.unwrap();
    let proxy = Proxy::start(port).await;
    let url = stage.url.replace(&format!(":{port}"), &format!(":{}", proxy.port()));
    let work = Work::start(&url, &[]).await;
    work.is_gone_by_the_next_grant(stage, async { proxy.hang() }).await;
    work.was_told_and_lost("lease ran out").await;
}

pub(crate) async fn sigkill_leaves_no_work_by_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &[]).await;
    work.is_gone_by_the_next_grant(stage, async { work.holder.signal(Signal::KILL) }).await;
    assert_eq!(work.holder.end().await.output, "told\n");
}

pub(crate) async fn sigkill_of_the_process_group_leaves_no_work_by_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &[]).await;
    work.is_gone_by_the_next_grant(stage, async { work.holder.signal_group(Signal::KILL) }).await;
}

pub(crate) async fn sigstop_leaves_no_work_by_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &[]).await;
    work.is_gone_by_the_next_grant(stage, async { work.holder.signal_group(Signal::STOP) }).await;
    work.holder.signal(Signal::CONT);
    work.was_told_and_lost("lease ran out").await;
}

pub(crate) async fn killed_supervisor_leaves_no_work_by_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &[]).await;
    let fault = async { kill_process(work.supervisor, Signal::KILL).unwrap() };
    work.is_gone_by_the_next_grant(stage, fault).await;
    assert_eq!(work.holder.end().await.status, Some(76));
}

pub(crate) async fn max_hold_stops_all_work_before_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &["--max-hold", "6s"]).await;
    work.is_gone_by_the_next_grant(stage, async {}).await;
    work.was_told_and_lost("max_hold").await;
}

pub(crate) async fn takeover_stops_all_work_before_the_next_grant(stage: &Stage) {
    let work = Work::start(&stage.url, &[]).await;
    let next = stage.holder(&["--takeover-after", "100ms"]).await;
    assert_eq!(work.pids.map(is_alive), [false; 3]);
    work.was_told_and_lost("revoked").await;
    next.finish().await;
}
