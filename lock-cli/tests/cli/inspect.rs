//! `status`, `list`, `break` and `check`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::stage::{Ended, HOLD, JOB, Stage};

async fn output(stage: &Stage, args: &[&str]) -> String {
    let Ended { status, output, errors } = stage.run(args).await;
    assert_eq!((status, &*errors), (Some(0), ""), "{output}");
    output
}

async fn parsed(stage: &Stage, args: &[&str]) -> Value {
    serde_json::from_str(&output(stage, &[args, &["--json"]].concat()).await).unwrap()
}

pub(crate) async fn status_and_list_show_holders_and_waiters(stage: &Stage) {
    let under = format!("under the prefix {:?}\n", stage.locks.config().prefix());
    assert_eq!(output(stage, &["status", JOB]).await, format!("lock \"job\" is free {under}"));
    assert!(output(stage, &["list"]).await.ends_with(&under));
    assert_eq!(parsed(stage, &["list"]).await, json!([]));

    let as_label = |label: &str| format!("--url={}&label={label}", stage.url);
    let holder = stage.holder(&[&as_label("first")]).await;
    let waiter = stage.start(&["run", "-s", &as_label("second"), JOB, "true"]);
    let _other = stage.locks.lock("other").slots(3).await.unwrap();
    stage.until_waiting(1).await;
    let token = stage.queue().await.holders[0].token.unwrap();

    let table = output(stage, &["status", JOB]).await;
    let [head, holds, waits] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert!(holds.starts_with("holds ") && waits.starts_with("waits #1  shared"), "{table}");
    assert_eq!(head.find("TOKEN"), holds.find(&format!(" {token} ")).map(|at| at + 1), "{table}");
    assert_eq!([holds.find("first"), waits.find("second")], [head.find("LABEL"); 2], "{table}");

    let mut status = parsed(stage, &["status", JOB]).await;
    assert!(status["holders"][0]["held_for_ms"].take().is_u64());
    status["holders"][0]["lease_left_ms"].take();
    let first = json!({
        "label": "first", "mode": "exclusive", "slots": null, "token": token,
        "held_for_ms": null, "lease_left_ms": null, "revoked": false, "foreign": false,
    });
    assert_eq!([&status["name"], &status["holders"]], [&json!(JOB), &json!([first])]);
    assert_eq!(status["waiters"][0]["label"], "second");

    let list = output(stage, &["list"]).await;
    let names: Vec<_> = list.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names, ["NAME", JOB, "other"]);
    let only = parsed(stage, &["list", "ot"]).await;
    assert_eq!([&only[0]["holders"][0]["slots"], &only[1]], [&json!(3), &Value::Null]);

    holder.finish().await;
    assert_eq!(waiter.end().await, Ended::quietly(0, ""));
}

pub(crate) async fn check_finds_the_store_fit(stage: &Stage) {
    let report = output(stage, &["check"]).await;
    for topic in ["version", "rights", "replication", "lease", "lock", "round trip"] {
        assert!(report.contains(&format!("ok      {topic}")), "no {topic} in\n{report}");
    }
    assert_eq!(stage.locks.list("").await.unwrap(), []);
}

pub(crate) async fn names_and_labels_cannot_command_the_terminal(stage: &Stage) {
    let name = "a\x1b[2J\nb\u{9b}\u{202e}\x7f";
    let locks = fencelock::connect(format!("{}&label=c%1B%5D0%07%C2%9Bd", stage.url)).await;
    let _guard = locks.unwrap().lock(name).await.unwrap();
    assert_eq!(parsed(stage, &["list"]).await[0]["name"], name);
    for args in [&["list"][..], &["list", "--json"], &["status", name], &["break", name]] {
        let shown = output(stage, args).await;
        assert!(shown.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{shown:?}");
        assert!(shown.lines().count() <= 2, "{shown:?}");
    }
}

pub(crate) async fn break_hits_only_the_token_given(stage: &Stage) {
    assert_eq!(stage.run(&["break", JOB]).await.status, Some(1));
    let (first, second) = (stage.holder(&["-s"]).await, stage.holder(&["-s"]).await);
    assert_eq!(stage.run(&["break", JOB, "--token", "1"]).await.status, Some(1));
    let token = stage.queue().await.holders[1].token.unwrap().to_string();
    output(stage, &["break", JOB, "--token", &token]).await;
    assert_eq!(second.end().await.status, Some(76));
    first.finish().await;
}

pub(crate) async fn cooldown_is_shown_and_break_ends_it(stage: &Stage) {
    let run = async || output(stage, &["run", "--cooldown=2h", JOB, "echo", "ran"]).await;
    assert_eq!([run().await, run().await], ["ran\n", ""]);
    let status = output(stage, &["status", JOB]).await;
    assert!(status.starts_with("lock \"job\" is in its cooldown for another 1h5"), "{status}");
    let list = output(stage, &["list"]).await;
    assert!(list.lines().count() == 2 && list.contains("job   cooldown  1h5"), "{list}");
    for lock in [&parsed(stage, &["status", JOB]).await, &parsed(stage, &["list"]).await[0]] {
        let left = lock["cooldown"]["left_ms"].as_u64().unwrap();
        assert!((7_000_000..=7_200_000).contains(&left) && lock["holders"] == json!([]), "{lock}");
    }

    let refused = stage.run(&["break", JOB]).await;
    assert!(refused.status == Some(1) && refused.errors.contains("add --cooldown"), "{refused:?}");
    output(stage, &["break", JOB, "--cooldown"]).await;
    assert_eq!(stage.run(&["break", JOB, "--cooldown"]).await.status, Some(1));
    assert_eq!(run().await, "ran\n");
}

pub(crate) async fn default_label_names_the_program_without_its_arguments(stage: &Stage) {
    let mut holder = stage.start(&["run", JOB, "/bin/sh", "-c", HOLD, "secret"]);
    holder.read_until("started\n").await;
    let label = &stage.queue().await.holders[0].label;
    assert!(label.ends_with(&format!(":{} sh", holder.pid)), "{label}");
    let mistakes =
        ["PASSWORD=secret", "mysql -psecret"].map(|word| stage.start(&["run", JOB, word]));
    stage.until_waiting(mistakes.len()).await;
    assert!(stage.queue().await.waiters.iter().all(|waiter| !waiter.label.contains("secret")));
    holder.finish().await;
}

pub(crate) async fn watch_prints_each_change_once(stage: &Stage) {
    let mut status = stage.start(&["status", JOB, "--watch", "--json"]);
    let mut list = stage.start(&["list", "--watch"]);
    let mut holders = async || {
        let line = status.read_until("\n").await;
        serde_json::from_str::<Value>(&line).unwrap()["holders"].as_array().unwrap().len()
    };
    assert_eq!(holders().await, 0);
    list.read_until("no lock is held").await;
    let guard = stage.locks.lock(JOB).await.unwrap();
    assert_eq!(holders().await, 1);
    list.read_until("job   holds").await;
    // Only the times change now.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    guard.release().await.unwrap();
    assert_eq!(holders().await, 0);
}
