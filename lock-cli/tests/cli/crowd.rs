//! Commands that reach the store over a slow link, or that outnumber its connections.

use std::time::Duration;

use futures_util::future::join_all;
use lock_tests::Harness;
use lock_tests::servers::mysql::{Flavor, Server};
use lock_tests::servers::{PATIENCE, Proxy, eventually, isolated, scratch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::stage::{Ended, FENCELOCK, JOB, Process, Stage};

const CROWD: usize = 120;
const DEFAULT_LEASE: Duration = Duration::from_secs(10);

/// A server with the connection limit that it ships with. The other tests' servers have more room.
struct DefaultServer {
    url: String,
    _running: Box<dyn Send + Sync>,
}

async fn default_redis() -> DefaultServer {
    let redis = lock_tests::servers::redis::single().await;
    DefaultServer { url: redis.url(), _running: Box::new(redis) }
}

async fn default_mysql() -> DefaultServer {
    let mysql = Server::start(Flavor::MySql, &[], None).await;
    mysql.sql("SET GLOBAL max_connections = DEFAULT").await;
    assert_eq!(mysql.sql("SELECT 1 FROM DUAL WHERE @@max_connections = 151").await.len(), 1);
    DefaultServer { url: mysql.url(), _running: Box::new(mysql) }
}

async fn default_postgres() -> DefaultServer {
    use lock_tests::servers::postgres::{Server, version};

    let server = Server::start(version(), &["max_connections=100"], None).await;
    DefaultServer { url: server.url(), _running: Box::new(server) }
}

async fn default_zookeeper() -> DefaultServer {
    let settings = "maxClientCnxns=60\n4lw.commands.whitelist=conf,srvr\n";
    let zookeeper = lock_tests::servers::zookeeper::single_with(settings).await;
    let mut stream = TcpStream::connect(("127.0.0.1", zookeeper.server(0).port())).await.unwrap();
    let mut in_effect = String::new();
    stream.write_all(b"conf").await.unwrap();
    stream.read_to_string(&mut in_effect).await.unwrap();
    assert!(in_effect.contains("maxClientCnxns=60\n"), "{in_effect}");
    DefaultServer { url: zookeeper.url(), _running: Box::new(zookeeper) }
}

macro_rules! on {
    ($backend:ident, $start:ident) => {
        mod $backend {
            use lock_tests::servers::Shared;

            use super::*;

            static SERVER: Shared<DefaultServer> = Shared::new(|| Box::pin($start()));

            on!(@cases
                short_wait_takes_a_free_lock_over_a_slow_link,
                command_that_gives_up_over_a_slow_link_leaves_no_claim,
                load_of_commands_all_run_one_at_a_time,
                load_of_commands_that_give_up_leaves_no_claim,
            );
        }
    };
    (@cases $($case:ident,)*) => {
        $(#[tokio::test]
        async fn $case() {
            let server = SERVER.get().await;
            let _turn = lock_tests::suite::turn(stringify!($case)).await;
            let url = isolated(&server.url, DEFAULT_LEASE);
            let stage = Stage { locks: fencelock::connect(&url).await.unwrap(), url };
            tokio::time::timeout(2 * PATIENCE, super::$case(&stage)).await.expect("the case ends");
        })*
    };
}

on!(redis, default_redis);
on!(mysql, default_mysql);
on!(postgres, default_postgres);
on!(zookeeper, default_zookeeper);

mod sqlite {
    #[tokio::test]
    async fn load_of_commands_all_run_one_at_a_time() {
        let _turn = lock_tests::suite::turn("load_").await;
        let file = lock_tests::servers::sqlite::single().await;
        let stage = super::Stage { url: file.url_with(""), locks: file.client("").await };
        super::load_of_commands_all_run_one_at_a_time(&stage).await;
    }
}

/// Runs the command over a link with so many milliseconds of delay in each direction.
async fn run_with_delay(stage: &Stage, delay: u64, args: &[&str]) -> Ended {
    let port = stage.locks.config().hosts()[0].port.unwrap();
    let proxy = Proxy::start(port).await;
    proxy.delay(Duration::from_millis(delay));
    let address = |port: u16| format!("127.0.0.1:{port}");
    let url = stage.url.replace(&address(port), &address(proxy.port()));
    Process::start(FENCELOCK, args, &url).end().await
}

async fn short_wait_takes_a_free_lock_over_a_slow_link(stage: &Stage) {
    for delay in [200, 300] {
        let ended = run_with_delay(stage, delay, &["run", "-w", "1", JOB, "echo", "ran"]).await;
        assert_eq!(ended, Ended::quietly(0, "ran\n"), "with {delay} ms of delay");
        assert!(stage.is_free().await);
    }
}

async fn command_that_gives_up_over_a_slow_link_leaves_no_claim(stage: &Stage) {
    let guard = stage.locks.lock(JOB).await.unwrap();
    let ended = run_with_delay(stage, 300, &["run", "-w", "1", JOB, "echo", "ran"]).await;
    assert_eq!(stage.queue().await.waiters, []);
    assert_eq!(ended, Ended::quietly(1, ""));
    guard.release().await.unwrap();
}

async fn load_of_commands_all_run_one_at_a_time(stage: &Stage) {
    let directory = scratch();
    // `mkdir` fails if another command is between its own `mkdir` and `rmdir`.
    let work = format!(
        "cd '{}' && mkdir inside && echo $FENCELOCK_TOKEN >>tokens && sleep 0.01 && rmdir inside",
        directory.path().display()
    );
    // The lock is held while the commands arrive, so that all of them need the server at once.
    let guard = stage.locks.lock(JOB).await.unwrap();
    let commands: Vec<_> = (0..CROWD).map(|_| stage.start(&["run", JOB, "-c", &work])).collect();
    let probe =
        || async { (stage.locks.inspect(JOB).await.ok()?.waiters.len() >= 20).then_some(()) };
    eventually("the commands queue up", probe).await;
    sleep(Duration::from_secs(2)).await;
    guard.release().await.unwrap();

    let mut failed = join_all(commands.into_iter().map(Process::end)).await;
    failed.retain(|ended| *ended != Ended::quietly(0, ""));
    assert!(failed.is_empty(), "{} commands failed. The first: {:?}", failed.len(), failed[0]);
    let tokens = std::fs::read_to_string(directory.path().join("tokens")).unwrap();
    let tokens: Vec<u64> = tokens.lines().map(|token| token.parse().unwrap()).collect();
    assert_eq!(tokens.len(), CROWD);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "a token fell: {tokens:?}");
    assert!(stage.is_free().await);
}

/// A claim that is left behind would stall the queue for a lease.
async fn load_of_commands_that_give_up_leaves_no_claim(stage: &Stage) {
    let guard = stage.locks.lock(JOB).await.unwrap();
    let give_up = |_| stage.start(&["run", "-w", "3", JOB, "echo", "ran"]).end();
    for ended in join_all((0..CROWD).map(give_up)).await {
        // A command that never got a connection cannot know that the lock is busy.
        assert!(matches!(ended.status, Some(1 | 75)) && ended.output.is_empty(), "{ended:?}");
    }
    assert_eq!(stage.queue().await.waiters, []);
    guard.release().await.unwrap();
}
