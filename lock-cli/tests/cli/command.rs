//! How `run` starts its command, and what it makes of the command's end.

use std::os::unix::fs::PermissionsExt;

use crate::stage::{Ended, FENCELOCK, JOB, Process, Stage};

/// Runs a shell line, in which `$0` is the binary.
async fn shell(stage: &Stage, line: &str) -> Ended {
    Process::start("bash", &["-c", line, FENCELOCK], &stage.url).end().await
}

pub(crate) async fn status_is_the_commands_or_128_plus_its_signal(stage: &Stage) {
    for (line, status) in [("true", 0), ("exit 7", 7), ("exit 255", 255), ("kill -9 $$", 137)] {
        assert_eq!(stage.run(&["run", JOB, "-c", line]).await, Ended::quietly(status, ""));
    }
}

pub(crate) async fn command_that_cannot_start_gives_69(stage: &Stage) {
    for program in ["/no/such/program", "/dev/null", ""] {
        let Ended { status, errors, .. } = stage.run(&["run", JOB, program]).await;
        let cause = format!("cannot run {program:?}");
        assert!(status == Some(69) && errors.contains(&cause), "{errors}");
    }
}

pub(crate) async fn url_in_place_of_the_command_shows_no_password(stage: &Stage) {
    let Ended { output, errors, .. } = stage.run(&["run", JOB, "redis://app:hunter2@host"]).await;
    assert!(!errors.is_empty() && !(output + &errors).contains("hunter2"), "{errors}");
}

pub(crate) async fn url_without_a_password_is_a_name(stage: &Stage) {
    for name in ["https://127.0.0.1:8080/@ann", "ssh://git@127.0.0.1:22", "mail:ann@localhost"] {
        assert_eq!(stage.run(&["run", name, "true"]).await.status, Some(0), "{name}");
    }
}

pub(crate) async fn script_without_an_interpreter_line_goes_to_the_shell(stage: &Stage) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("script");
    // Written by another process: a fork in this one could keep the file busy.
    shell(stage, &format!("echo 'echo ran $1' > {}", path.display())).await;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(stage.run(&["run", JOB, path.to_str().unwrap(), "it"]).await.output, "ran it\n");
}

pub(crate) async fn command_gets_its_arguments_input_and_variables(stage: &Stage) {
    let line = r#"head -n 1; echo "$FENCELOCK_NAME $*"; test "$FENCELOCK_TOKEN" -gt 0"#;
    let mut run =
        stage.start(&["run", "a 'b'", "sh", "-c", line, "sh", "--url", "--", "-n", "--help"]);
    run.send("input\n").await;
    assert_eq!(run.end().await, Ended::quietly(0, "input\na 'b' --url -- -n --help\n"));
}

pub(crate) async fn command_inherits_descriptors_and_ignored_signals_and_nothing_else(
    stage: &Stage,
) {
    let probe = r#"sh -c 'ls /proc/$$/fd; grep -E "^Sig(Ign|Blk)" /proc/self/status'"#;
    let inherited = async |wrapper: &str| {
        let ended = shell(stage, &format!("trap '' HUP; {wrapper} {probe} 7</dev/null")).await;
        // The upper half is the real-time signals, some of which libc keeps for itself.
        let short = |line: &str| line.get(line.len().saturating_sub(7)..).unwrap().to_owned();
        ended.output.lines().map(short).collect::<Vec<_>>()
    };
    assert!(inherited("").await.contains(&"7".into()));
    assert_eq!(inherited("$0 run job").await, inherited("").await);
}

pub(crate) async fn status_survives_an_ignored_sigchld(stage: &Stage) {
    let ended = shell(stage, "env --ignore-signal=CHLD $0 run job -c 'exit 7'").await;
    assert_eq!(ended.status, Some(7));
}
