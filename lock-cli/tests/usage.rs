//! The built binary, in all that needs no server.
#![cfg(target_os = "linux")]
#![cfg(test)]

use std::process::{Command, Output};

const FENCELOCK: &str = env!("CARGO_BIN_EXE_fencelock");

fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args).env("FENCELOCK_URL", "memory://").env("SHELL", "/bin/sh");
    command
}

fn seen(output: Output) -> (i32, String, String) {
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn fencelock(args: &[&str]) -> (i32, String, String) {
    seen(command(FENCELOCK, args).output().unwrap())
}

/// Runs a shell line, in which `$0` is the binary.
fn shell(line: &str) -> (i32, String, String) {
    seen(command("bash", &["-c", line, FENCELOCK]).output().unwrap())
}

#[test]
fn mistake_gives_64_and_one_line_that_says_what_to_type() {
    let long = "n".repeat(1025);
    let url = format!("redis://127.0.0.1:{}", lock_tests::servers::free_port());
    let mistakes: [(&[&str], &str); 24] = [
        (&[], "run, status, list"),
        (&["stats", "job"], "stats"),
        (&["run", "job"], "<COMMAND>"),
        (&["run", "-n", "9"], "file descriptor is not supported"),
        (&["run", "-u", "9"], "fencelock break NAME"),
        (&["run", "-F", "job", "true"], "-F is not supported"),
        (&["break", "job", "--cooldown", "--force"], "cannot be used with"),
        (&["run", "--bogus", "job", "true"], "--bogus"),
        (&["run", "job", "-c", "true", "extra"], "cannot be used with"),
        (&["run", "-w", "-1", "job", "true"], "such as 30 or 0.5"),
        (&["run", "-E", "256", "job", "true"], "0..=255"),
        (&["run", "--slots", "0", "job", "true"], "--slots"),
        (&["run", "-s", "--slots", "2", "job", "true"], "cannot be used with"),
        (&["run", "--cooldown", "5", "job", "true"], "such as 90s"),
        (&["run", "--url", &url, "--max-hold", "0s", "job", "true"], "max_hold is zero"),
        (&["run", "--url", &url, "", "true"], "empty"),
        (&["run", "job", "echo", "ran"], "memory:// excludes no other process"),
        (&["run", "--url", " Memory://?lease=1s", "job", "echo", "ran"], "as in redis://"),
        (&["list", "--url", "jdbc:mysql://127.0.0.1/app"], "leave that out"),
        (&["status", &long], "the limit is 1024"),
        (&["break", "job", "--token", "x\n\x1b"], "a token is a whole number"),
        (&["list", "--url", ""], "FENCELOCK_URL"),
        (&["list", "--url", "127.0.0.1:6379"], "must start with a scheme"),
        (&["list", "--url", "memory://?leese=1s"], "lease"),
    ];
    for (args, hint) in mistakes {
        let (status, output, error) = fencelock(args);
        assert_eq!((status, &*output, error.lines().count()), (64, "", 1), "{args:?}: {error}");
        assert!(error.contains(hint) && !error.contains('\x1b'), "{args:?}: {error}");
    }
}

#[test]
fn there_is_no_default_store() {
    assert_eq!(shell("unset FENCELOCK_URL; $0 run job echo ran").0, 64);
}

#[test]
fn password_reaches_no_output() {
    let url = format!("redis://app:hunter2@127.0.0.1:{}", lock_tests::servers::free_port());
    let (typo, unencoded) = (format!("--uri={url}"), url.replace("2@", "2/x@"));
    let mistakes: [&[&str]; 8] = [
        &["--help"],
        &["run", "--help"],
        &[&url, "check"],
        &["check", &url],
        &["check", &typo],
        &["check", "--url", &unencoded],
        &["check"],
        &["run", "-w", &url, "job", "true"],
    ];
    for args in mistakes {
        let output = command(FENCELOCK, args).env("FENCELOCK_URL", &url).output().unwrap();
        let (_, output, error) = seen(output);
        let all = output + &error;
        assert!(!all.is_empty() && !all.contains("hunter2"), "{args:?}: {all}");
    }
}

#[test]
fn url_with_a_password_is_no_name() {
    for url in [
        "redis://:hunter2@127.0.0.1",
        "mysql://app:hunter2/x@127.0.0.1/app",
        "redis+unix:///socket?db=1&pass=hunter2",
    ] {
        for args in [&["run", url, "true"][..], &["status", url], &["break", url], &["list", url]] {
            let (status, output, error) = fencelock(args);
            assert_eq!((status, &*output), (64, ""), "{args:?}: {error}");
            assert!(error.contains("use --url") && !error.contains("hunter2"), "{error}");
        }
    }
}

#[test]
fn store_that_is_down_gives_75_and_is_never_busy() {
    let port = lock_tests::servers::free_port();
    for url in ["redis://HOST", "zk://HOST", "mysql://app@HOST/app", "postgres://app@HOST/app"] {
        // A wait that rode out this lease would not end within the test.
        let url = url.replace("HOST", &format!("127.0.0.1:{port}")) + "?lease=1h&max_lease=1h";
        for line in ["run job echo ran", "run -n -E 0 job echo ran", "status job", "check"] {
            let (status, output, error) = shell(&format!("timeout 90 $0 --url '{url}' {line}"));
            assert_eq!((status, &*output), (75, ""), "{url} {line}: {error}");
        }
    }
}

#[test]
fn closed_pipe_is_no_failure_and_a_full_disk_is() {
    for args in [&["list"][..], &["--help"], &["completions", "bash"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = command(FENCELOCK, args).stdout(writer).output().unwrap();
        assert_eq!(seen(output), (0, "".into(), "".into()));
    }
    assert_eq!(shell("$0 list >/dev/full").0, 74);
}

#[test]
fn help_has_examples_and_completions_load() {
    for topic in ["", "run", "status", "list", "break", "check"] {
        let (status, help, _) = shell(&format!("$0 {topic} --help"));
        assert!(status == 0 && help.contains("Example"), "{help}");
    }
    let (status, loaded, _) = shell("source <($0 completions bash); complete -p fencelock");
    assert!(status == 0 && loaded.contains("_fencelock"), "{loaded}");
}

#[test]
fn check_says_that_memory_excludes_nobody() {
    let (status, output, _) = fencelock(&["check"]);
    assert!(status == 1 && output.contains("fix: name a server"), "{output}");
}
