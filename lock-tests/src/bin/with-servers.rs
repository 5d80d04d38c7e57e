//! Runs a command beside one server of each store.
//!
//! Their URLs are in `FENCELOCK_TEST_REDIS_URL`, `…_ZOOKEEPER_URL`, `…_MYSQL_URL` and
//! `…_POSTGRES_URL`.

use std::process::ExitCode;

use lock_tests::Harness;
use lock_tests::servers::{mysql, postgres, redis, zookeeper};
use tokio::process::Command;

#[tokio::main]
async fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().expect("usage: with-servers COMMAND [ARG]..."));
    let (redis, zookeeper, mysql, postgres) =
        tokio::join!(redis::single(), zookeeper::single(), mysql::single(), postgres::single());
    command.args(words).envs([
        ("FENCELOCK_TEST_REDIS_URL", redis.url()),
        ("FENCELOCK_TEST_ZOOKEEPER_URL", zookeeper.url()),
        ("FENCELOCK_TEST_MYSQL_URL", mysql.url()),
        ("FENCELOCK_TEST_POSTGRES_URL", postgres.url()),
    ]);
    let status = command.status().await.expect("the command starts");
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
