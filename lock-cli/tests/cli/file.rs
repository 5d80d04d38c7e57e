//! The command on a SQLite file.

mod sqlite {
    use lock_tests::servers::{eventually, scratch};

    use crate::stage::{Ended, FENCELOCK, HOLD, Process};

    /// Starts a script in `directory`. It has the command as `$0`, and `sqlite://locks.db` as its store.
    fn script(shell: &str, directory: &std::path::Path, script: &str) -> Process {
        let mut args = vec!["--chdir", directory.to_str().unwrap()];
        args.extend(shell.split(' ').chain(["-c", script, FENCELOCK]));
        Process::start("env", &args, "sqlite://locks.db")
    }

    /// Runs a script that may mount file systems, which no other process sees.
    ///
    /// Where the system allows no such namespace, the case says so, and fails only in CI.
    async fn with_own_mounts(lines: &str) -> Option<Ended> {
        // Root needs no user namespace, which some systems forbid.
        let is_root = rustix::process::geteuid().is_root();
        let shell =
            &format!("unshare {}--mount sh -e", if is_root { "" } else { "--map-root-user " });
        let directory = scratch();
        let probe = script(shell, directory.path(), "mount -t tmpfs tmpfs .").end().await;
        if probe.status != Some(0) {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "{probe:?}");
            // The test runner would hide the output of `eprintln!`.
            let note = format!("a case on mounts DID NOT RUN: {}", probe.errors);
            std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
            return None;
        }
        Some(script(shell, directory.path(), lines).end().await)
    }

    #[tokio::test]
    async fn two_shells_take_turns_with_no_set_up_and_leave_one_file() {
        let directory = scratch();
        let shell = |line: &str| script("sh", directory.path(), line);
        let mut first = shell(&format!("$0 run job -c '{HOLD}'"));
        first.read_until("started\n").await;
        let second = shell("$0 run job echo second");
        let waits =
            || async { shell("$0 status job").end().await.output.contains("wait").then_some(()) };
        eventually("the second shell waits", waits).await;

        first.finish().await;
        assert_eq!(second.end().await, Ended::quietly(0, "second\n"));
        assert_eq!(shell("$0 run job true; ls").end().await, Ended::quietly(0, "locks.db\n"));
    }

    #[tokio::test]
    async fn full_disk_is_named_and_the_file_works_once_there_is_room() {
        let lines = "mkdir disk; mount -t tmpfs -o size=512k tmpfs disk; cd disk
            for file in new existing; do
                ! cat /dev/zero >filler 2>/dev/null
                ! $0 run job echo ran on a full disk
                rm filler
                $0 run job echo $file
            done";
        let Some(Ended { status, output, errors }) = with_own_mounts(lines).await else { return };
        assert_eq!((status, &*output), (Some(0), "new\nexisting\n"), "{errors}");
        let names_the_cause = |line: &str| line.contains("disk that has the file is full");
        assert!(errors.lines().count() >= 2 && errors.lines().all(names_the_cause), "{errors}");
    }

    #[tokio::test]
    async fn read_only_file_system_is_named() {
        let lines = "mkdir disk; mount -t tmpfs -o ro tmpfs disk; cd disk; $0 run job echo ran";
        let Some(ended) = with_own_mounts(lines).await else { return };
        assert!(ended.status == Some(75) && ended.errors.contains("Read-only file"), "{ended:?}");
    }

    /// `docker run -v ./locks.db:/locks.db` does this, and each container would have its own log.
    #[tokio::test]
    async fn file_that_is_mounted_without_its_directory_is_refused() {
        let lines = "touch shared locks.db; mount --bind shared locks.db; $0 run job echo ran";
        let Some(ended) = with_own_mounts(lines).await else { return };
        assert!(
            ended.output.is_empty() && ended.errors.contains("mount its directory"),
            "{ended:?}"
        );
    }
}
