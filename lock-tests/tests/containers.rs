//! The containers that the other tests stand on.
#![cfg(feature = "servers")]

use std::process::{Command, Stdio};

use lock_tests::servers::{Certs, Container, Spec, eventually, free_port};

async fn redis(certs: &Certs) -> Container {
    let port = free_port();
    let config = format!(
        "bind 127.0.0.1\nport 0\ntls-port {port}\n\
         tls-cert-file /certs/server.crt\ntls-key-file /certs/server.key\ntls-ca-cert-file /certs/ca.crt"
    );
    let spec = Spec::new("redis8", port, ["redis-server", "/conf/redis.conf"]);
    spec.file("/conf/redis.conf", config).certs(certs).start().await
}

async fn cli(server: &Container, command: &str) -> String {
    let line = format!(
        "redis-cli -p {} --tls --cacert /certs/ca.crt --cert /certs/client.crt --key /certs/client.key {command}",
        server.port()
    );
    server.exec(line.split(' ')).await.trim().to_owned()
}

#[tokio::test]
async fn data_survives_a_restart_but_not_a_replacement() {
    let server = redis(&Certs::generate()).await;
    cli(&server, "SET key saved").await;
    cli(&server, "SAVE").await;
    cli(&server, "SET key unsaved").await;
    server.pause().await;
    server.unpause().await;
    server.kill().await;
    server.start().await;
    assert_eq!(cli(&server, "GET key").await, "saved");
    server.replace().await;
    assert_eq!(cli(&server, "GET key").await, "");
}

#[tokio::test]
#[should_panic(expected = "no-such-option")]
async fn failed_start_shows_the_logs() {
    Spec::new("redis8", free_port(), ["redis-server", "--no-such-option", "1"]).start().await;
}

#[tokio::test]
async fn killed_test_process_leaves_no_container() {
    const NAME: &str = "killed_test_process_leaves_no_container";
    if std::env::var_os("VICTIM").is_some() {
        let _server = redis(&Certs::generate()).await;
        // It ends with its parent, should that fail first.
        std::io::stdin().lines().next();
        return;
    }
    let run = format!("{NAME}-{}", std::process::id());
    let count = || {
        let filter = format!("label=fencelock-test.run={run}");
        let listed = Command::new("docker").args(["ps", "-aq", "--filter", &filter]).output();
        listed.unwrap().stdout.iter().filter(|&&byte| byte == b'\n').count()
    };
    let mut victim = Command::new(std::env::current_exe().unwrap());
    victim.arg(NAME).env("VICTIM", "1").env("FENCELOCK_TEST_RUN", &run);
    let mut victim = victim.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    eventually("it has a container", || async { (count() == 1).then_some(()) }).await;
    victim.kill().unwrap();
    victim.wait().unwrap();
    eventually("the container is gone", || async { (count() == 0).then_some(()) }).await;
}

#[test]
fn free_port_can_be_bound_while_other_threads_start_processes() {
    let starter = std::thread::spawn(|| {
        (0..100).for_each(|_| assert!(Command::new("true").status().unwrap().success()));
    });
    // Each port keeps a file descriptor, of which a process may have as few as 1,024.
    for _ in 0..500 {
        std::net::TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    }
    starter.join().unwrap();
}
