//! `fencelock run` on a terminal, which util-linux's `script` provides.

use crate::stage::{FENCELOCK, JOB, Process, Stage};

pub(crate) fn on_terminal(url: &str, line: &str) -> Process {
    let line = format!("exec bash -c '{}' '{FENCELOCK}'", line.replace('\'', r"'\''"));
    Process::start("script", &["-qefc", &line, "/dev/null"], url)
}

pub(crate) async fn wait_shows_holder_and_place_and_then_the_command_has_the_terminal(
    stage: &Stage,
) {
    let holder = stage.holder(&["--url", &format!("{}&label=web%1B-1", stage.url)]).await;
    let ahead = stage.start(&["run", JOB, "true"]);
    stage.until_waiting(1).await;
    let line = r#"$0 run job -c 'test -t 0 && echo ready && read a </dev/tty && echo "got $a"'"#;
    let mut terminal = on_terminal(&stage.url, line);
    terminal.read_until(r"#2 in line, held by web\u{1b}-1 for").await;
    holder.finish().await;
    terminal.read_until("\r\x1b[Kready").await;
    terminal.send("this\n").await;
    terminal.read_until("got this").await;
    assert_eq!((terminal.end().await.status, ahead.end().await.status), (Some(0), Some(0)));
}

pub(crate) async fn ctrl_c_reaches_the_command_once(stage: &Stage) {
    // In its own session, the command hears of Ctrl-C only if it is passed on.
    for apart in ["", "setsid"] {
        let count = "n=0; trap 'n=$((n+1)); echo caught' INT; trap 'echo n=$n.; exit 3' USR1";
        let spin = "echo ready.; while :; do sleep 0.05; done";
        let quoted = format!("{count}; {spin}").replace('$', r"\$");
        let line = format!(r#"echo $$; exec $0 run job {apart} sh -c "{quoted}""#);
        let mut terminal = on_terminal(&stage.url, &line);
        let holder = terminal.read_pid().await;
        terminal.read_until(".").await;
        terminal.send("\x03").await;
        terminal.read_until("caught").await;
        assert!(!stage.is_free().await);
        // It follows any second SIGINT through the supervisor.
        rustix::process::kill_process(holder, rustix::process::Signal::USR1).unwrap();
        assert!(terminal.read_until(".").await.ends_with("n=1."));
        assert_eq!(terminal.end().await.status, Some(3));
    }
}

pub(crate) async fn ctrl_c_ends_the_calling_script(stage: &Stage) {
    let line = "$0 run job -c 'echo ready; exec sleep 300'; echo went on";
    let mut running = on_terminal(&stage.url, line);
    running.read_until("ready").await;
    let mut waiting = on_terminal(&stage.url, line);
    waiting.read_until("#1 in line").await;
    for mut terminal in [waiting, running] {
        terminal.send("\x03").await;
        let ended = terminal.end().await;
        assert!(ended.status == Some(130) && !ended.output.contains("went on"), "{ended:?}");
    }
    assert!(stage.is_free().await);
}

pub(crate) async fn watch_draws_in_one_place(stage: &Stage) {
    let names = (0..40).map(|n| format!("job-{n:02}"));
    let _guard = stage.locks.lock_all(names).await.unwrap();
    let mut terminal = on_terminal(&stage.url, "stty rows 10 cols 40; exec $0 list --watch");
    for _ in 0..2 {
        let page = terminal.read_until("\x1b[J").await;
        assert!(page.starts_with("\x1b[HNAME") && page.contains("and 33 more lines"), "{page:?}");
        assert!(
            page.lines().count() == 10 && page.lines().all(|line| line.len() <= 44),
            "{page:?}"
        );
    }
    terminal.send("\x03").await;
    assert_eq!(terminal.end().await.status, Some(130));
}
