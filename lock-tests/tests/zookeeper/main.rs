//! The ZooKeeper backend on real servers.
#![cfg(feature = "servers")]

mod access;
mod batches;
mod faults;
mod full_server;
mod input;
mod limits;
mod moving;
mod neighbours;
mod offset;
mod old_server;

use std::sync::Arc;

use lock_core::store::{Claim, ClaimId, Op, State, StoreError};
use lock_core::{Config, DistributedLock, Error, Guard, Locks, Mode, Token};
use lock_tests::Harness;
use lock_tests::servers::zookeeper::{self, ZooKeeper};
use lock_tests::servers::{Container, PATIENCE, Shared, Spec, eventually, free_port};
use lock_zookeeper::ZooKeeperStore;
use tokio::task::JoinHandle;
use tokio::time::timeout;

static SINGLE: Shared<ZooKeeper> = Shared::new(|| Box::pin(zookeeper::single()));
static SECURE: Shared<ZooKeeper> = Shared::new(|| Box::pin(zookeeper::secure()));
static ENSEMBLE: Shared<ZooKeeper> = Shared::new(|| Box::pin(zookeeper::replicated()));

mod plain {
    use super::*;

    async fn store() -> Arc<ZooKeeper> {
        match std::env::var("FENCELOCK_TEST_ZOOKEEPER_URL") {
            Ok(url) if !url.is_empty() => Arc::new(zookeeper::existing(&url)),
            _ => SINGLE.get().await,
        }
    }

    lock_tests::conformance!(store().await);
}

mod tls_and_sasl {
    lock_tests::conformance!(super::SECURE.get().await);
}

mod ensemble_with_chroot_and_digest {
    lock_tests::conformance!(super::ENSEMBLE.get().await);
}

/// `url` with a prefix of its own, and a lease in seconds.
fn fresh(url: &str, lease: u32) -> String {
    let (joint, prefix) = (if url.contains('?') { '&' } else { '?' }, fastrand::u32(..));
    format!("{url}{joint}prefix=t{prefix:08x}&lease={lease}s&max_lease={lease}s")
}

fn config(url: &str) -> Config {
    url.parse().unwrap()
}

/// `url` with only the server at `port`.
fn through(url: &str, port: u16) -> String {
    let hosts: Vec<String> = config(url).hosts().iter().map(ToString::to_string).collect();
    url.replace(&hosts.join(","), &format!("127.0.0.1:{port}"))
}

/// The path of a name that needs no encoding, in a store with no chroot.
fn path(url: &str, name: &str) -> String {
    format!("/{}/locks/{name}", config(url).prefix())
}

async fn connect(url: &str) -> Result<Locks, Error> {
    let locks = Locks::new(ZooKeeperStore::new(url.parse()?)?);
    locks.ready().await.map(|()| locks)
}

/// Starts a waiter, and returns once the store shows it.
async fn queue_up(locks: &Locks, name: &str) -> JoinHandle<Result<Guard, Error>> {
    let ahead = locks.inspect(name).await.unwrap().waiters.len();
    let waiter = tokio::spawn(locks.lock(name).into_future());
    until_waiters(locks, name, ahead + 1).await;
    waiter
}

async fn until_waiters(locks: &Locks, name: &str, count: usize) {
    let probe = || async { (locks.inspect(name).await.ok()?.waiters.len() == count).then_some(()) };
    eventually("the waiters are in the queue", probe).await;
}

async fn until_empty(zookeeper: &ZooKeeper, config: &Config) {
    let probe = || async { (zookeeper.stored(config).await == 0).then_some(()) };
    eventually("nothing is stored", probe).await;
}

async fn granted(waiter: JoinHandle<Result<Guard, Error>>) -> Guard {
    timeout(PATIENCE, waiter).await.unwrap().unwrap().unwrap()
}

/// Runs a Java program beside Curator and ZooKeeper. Its first argument is a port to listen on.
async fn java(source: &str, arguments: &[&str]) -> Container {
    let jars = "curator-client curator-framework curator-recipes guava metrics-core slf4j-api \
        slf4j-nop snappy-java zookeeper zookeeper-jute";
    let jars: Vec<String> =
        jars.split(' ').map(|jar| format!("/usr/share/java/{jar}.jar")).collect();
    let port = free_port();
    let (jars, listen) = (jars.join(":"), port.to_string());
    let command = [
        "env",
        "LC_ALL=C.UTF-8",
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &jars,
        "/Main.java",
        &listen,
    ];
    let command = command.iter().chain(arguments).copied();
    Spec::new("curator", port, command).file("/Main.java", source).start().await
}

fn claim(name: &str, mode: Mode) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode }
}

async fn one(store: &Arc<dyn DistributedLock>, op: Op) -> State {
    store.apply(&[op]).await.remove(0).unwrap()
}

async fn join_all(
    store: &Arc<dyn DistributedLock>,
    claims: &[Claim],
) -> Vec<Result<State, StoreError>> {
    let mut answers = Vec::new();
    for claims in claims.chunks(512) {
        answers
            .extend(store.apply(&claims.iter().cloned().map(Op::Join).collect::<Vec<_>>()).await);
    }
    answers
}

fn token(answer: &Result<State, StoreError>) -> Token {
    match answer {
        Ok(State::Held { token, .. }) => *token,
        other => panic!("not held: {other:?}"),
    }
}
