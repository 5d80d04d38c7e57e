//! A store that is not as it should be. Each case changes a Redis server of its own.

mod redis {
    use futures_util::future::join_all;
    use lock_tests::servers::PATIENCE;
    use lock_tests::servers::redis::{Server, image};

    use crate::stage::{Ended, FENCELOCK, HOLD, Process};
    use crate::terminal::on_terminal;

    async fn run(url: &str, line: &str) -> Ended {
        Process::start(FENCELOCK, &line.split(' ').collect::<Vec<_>>(), url).end().await
    }

    #[tokio::test]
    async fn foreign_holder_is_shown_and_only_force_removes_it() {
        let server = Server::new(image(0), "").await;
        let url = server.url() + "?safety=relaxed";
        server.run("SET lock:job theirs").await;
        assert!(run(&url, "status job").await.output.contains("foreign"));
        let refused = run(&url, "break job").await;
        assert!(refused.status == Some(1) && refused.errors.contains("--force"), "{refused:?}");
        assert_eq!(run(&url, "run -n job true").await.status, Some(1));
        assert_eq!(run(&url, "break job --force").await.status, Some(0));
        assert_eq!(run(&url, "run -n job true").await.status, Some(0));
    }

    #[tokio::test]
    async fn store_that_evicts_runs_commands_and_check_names_a_policy_that_would_pause() {
        for (policy, status) in [("volatile-lru", 0), ("allkeys-lru", 0), ("allkeys-random", 1)] {
            let settings = format!("maxmemory 100mb\nmaxmemory-policy {policy}");
            let server = Server::new(image(0), &settings).await;
            let url = server.url() + "?max_lease=2s";
            assert_eq!(run(&url, "run job echo ran").await, Ended::quietly(0, "ran\n"), "{policy}");
            let check = run(&url, "check").await;
            let has_fix =
                check.output.lines().any(|l| l.contains("fix:") && l.contains("volatile"));
            assert_eq!((check.status, has_fix), (Some(status), status == 1), "{check:?}");
        }
    }

    #[tokio::test]
    async fn wrong_password_gives_75_and_is_not_shown() {
        let server = Server::new(image(0), "").await;
        let url = server.url().replace("://", "://app:hunter2@");
        for line in ["run job true", "status job", "list", "break job", "check"] {
            let Ended { status, output, errors } = run(&url, line).await;
            assert!(status == Some(75) && errors.contains("denied"), "{line}: {errors}");
            assert!(!(output + &errors).contains("hunter2"));
        }
    }

    #[tokio::test]
    async fn run_that_cannot_be_stamped_says_so() {
        let server = Server::new(image(0), "").await;
        let args = ["run", "--cooldown=1h", "job\x1b", "-c", HOLD];
        let mut holder = Process::start(FENCELOCK, &args, &(server.url() + "?safety=relaxed"));
        holder.read_until("started\n").await;
        server.run("ACL SETUSER default -eval -evalsha -set").await;
        holder.send("\n").await;
        let Ended { status, errors, .. } = holder.end().await;
        assert!(status == Some(0) && errors.contains("the run was not stamped"), "{errors}");
        assert!(errors.contains(r"job\u{1b}") && !errors.contains('\x1b'), "{errors}");
    }

    #[tokio::test]
    async fn pause_is_waited_out_under_a_limit_and_then_the_lock_is_tried() {
        let server = Server::new(image(0), "").await;
        let lines =
            ["run -n job echo ran", "run -w 0.3 job echo ran", "run -n --cooldown=1h job echo ran"];
        let first_use = async |(number, line): (usize, &str)| {
            let url = format!("{}?max_lease=3s&prefix=p{number}", server.url());
            assert_eq!(run(&url, line).await, Ended::quietly(0, "ran\n"), "{line}");
        };
        join_all(lines.into_iter().enumerate().map(first_use)).await;
    }

    #[tokio::test]
    async fn pause_is_explained_on_a_terminal() {
        let server = Server::new(image(0), "").await;
        let url = server.url() + "?max_lease=1h";
        for line in [
            "exec $0 run job true",
            "exec $0 run -n job true",
            "exec $0 check",
            "exec $0 status job",
        ] {
            let mut terminal = on_terminal(&url, line);
            let explained = async {
                terminal.read_until("the store is paused for another 59m").await;
                terminal.read_until("new to this prefix").await;
            };
            tokio::time::timeout(PATIENCE, explained).await.expect(line);
        }
    }

    #[tokio::test]
    async fn check_notes_relaxed_safety_and_status_a_missing_prefix() {
        let server = Server::new(image(0), "").await;
        let url = server.url() + "?safety=relaxed";
        let check = run(&url, "check").await;
        assert!(check.status == Some(0) && check.output.contains("note    safety"), "{check:?}");
        assert!(
            run(&url, "status order:1").await.output.contains("is free (the URL has no prefix")
        );
    }
}
