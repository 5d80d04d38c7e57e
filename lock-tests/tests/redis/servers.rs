//! Servers that lack something, as hosted services and look-alikes do.

use lock_tests::servers::redis::{Server, image};
use lock_tests::servers::{Spec, free_port};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::*;

#[tokio::test]
async fn disabled_command_is_named_at_connect() {
    let refuses = async |image, command: &str| {
        let server = Server::new(image, &format!("rename-command {command} \"\"")).await;
        let error = try_connect(&server.url(), "").await.unwrap_err();
        assert!(matches!(&error, Error::Config(cause) if cause.contains(command)), "{error}");
    };
    tokio::join!(
        refuses("redis6", "HRANDFIELD"),
        refuses(image(0), "INFO"),
        refuses(image(1), "PERSIST"),
        refuses(image(2), "EVALSHA"),
        refuses(image(2), "TIME"),
    );
}

#[tokio::test]
async fn waiters_poll_on_a_server_without_publish() {
    let server = Server::new(image(0), "rename-command PUBLISH \"\"").await;
    // No renewal comes in time to stand in for the poll.
    let client = async || connect(&server.url(), "max_lease=1h&lease=1h&safety=relaxed").await;
    let (first, second) = (client().await, client().await);
    let guard = first.lock("a").await.unwrap();
    let waiter = tokio::spawn(second.lock("a").into_future());
    waiters(&first, "a", 1).await;
    guard.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn no_script_calls_info() {
    let server = Server::new(image(0), "").await;
    let mut monitor = TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = BufReader::new(monitor).lines();
    lines.next_line().await.unwrap();
    let locks = connect(&server.url(), "").await;
    let readers = tokio::try_join!(
        locks.lock("a").shared().into_future(),
        locks.lock("a").shared().into_future()
    );
    outlives_its_lease(&readers.unwrap().0).await;
    server.run("ECHO finished").await;
    let mut from_scripts = Vec::new();
    while let Some(line) =
        lines.next_line().await.unwrap().filter(|it| !it.ends_with("\"finished\""))
    {
        from_scripts.extend(line.split_once(" lua] ").map(|(_, command)| command.to_uppercase()));
    }
    assert!(from_scripts.len() > 20 && !from_scripts.iter().any(|it| it.starts_with("\"INFO")));
}

#[tokio::test]
async fn oldest_version_says_that_it_is_a_replica() {
    let server = Server::new("redis6", &format!("replicaof 127.0.0.1 {}", free_port())).await;
    let error = try_connect(&server.url(), "safety=relaxed").await.unwrap_err();
    assert!(
        matches!(&error, Error::Unavailable { cause, .. } if cause.contains("replica, and")),
        "{error}"
    );
}

#[tokio::test]
async fn kvrocks_is_refused_with_what_it_lacks() {
    let port = free_port();
    let command = ["kvrocks", "--bind", "127.0.0.1", "--dir", "/data", "--port", &port.to_string()];
    let _server = Spec::new("kvrocks", port, command).start().await;
    for options in ["", "safety=relaxed"] {
        let error = try_connect(&format!("redis://127.0.0.1:{port}"), options).await.unwrap_err();
        assert!(
            matches!(&error, Error::Config(cause) if cause.contains("Kvrocks, which has no")),
            "{error}"
        );
    }
}
