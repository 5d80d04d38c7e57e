//! Logins, rights and servers that cannot serve: each gives a prompt error with its cause.

use lock_core::DistributedLock;
use lock_core::store::{Op, State};
use lock_tests::servers::postgres::{PASSWORD, Server, version};
use lock_tests::servers::scratch;

use crate::client::{Database, STEADY, ask, assert_error, claim, connect, hold, open, sessions};

#[tokio::test]
async fn wrong_password_or_database_is_named() {
    let db = Database::new().await;
    let (_, with_scram) = db.stranger().await;
    for url in [db.url(), db.pooled_url(), with_scram] {
        let wrong = url.replace(PASSWORD, "hunter2-wrong");
        assert_error(open(&wrong, "").connect().await, "Denied", "check the user and the password");
    }
    for url in [db.url(), db.pooled_url()] {
        assert_error(open(&url.replace(&db.name, "absent"), "").connect().await, "Unfit", "absent");
    }
    assert_error(
        open(&db.url(), "schema=absent").connect().await,
        "Unfit",
        "create the URL's schema",
    );
    let options = "options=-c%20work_mem%3D1MB";
    assert_error(open(&db.pooled_url(), options).connect().await, "Unfit", "leave it out");
    connect(&db.url(), options).await;
}

#[tokio::test]
async fn missing_right_is_named() {
    let db = Database::new().await;
    let (user, url) = db.stranger().await;
    let stranger = open(&url, STEADY);
    assert_error(stranger.connect().await, "Denied", "run fencelock::postgres::DDL");
    connect(&db.url(), STEADY).await;
    assert_error(stranger.connect().await, "Denied", "permission denied for");
    db.sql(&format!("REVOKE CONNECT ON DATABASE {} FROM PUBLIC, {user}", db.name)).await;
    assert_error(stranger.connect().await, "Denied", "grant the user CONNECT");
}

#[tokio::test]
async fn password_file_is_read_for_each_connection() {
    let (db, directory) = (Database::new().await, scratch());
    let file = directory.path().join("password");
    let url = db.url().replace(&format!(":{PASSWORD}"), "");
    let store = open(&url, &format!("password_file={}", file.display()));
    assert_error(store.connect().await, "Unfit", "cannot read password_file");
    std::fs::write(&file, "hunter2-old\n").unwrap();
    assert_error(store.connect().await, "Denied", "password");
    std::fs::write(&file, format!("{PASSWORD}\n")).unwrap();
    hold(&store, "x").await;
}

#[tokio::test]
async fn read_only_database_is_unavailable_until_it_takes_writes() {
    let db = Database::new().await;
    let set =
        |value| format!("ALTER DATABASE {} SET default_transaction_read_only = {value}", db.name);
    let store = open(&db.url(), STEADY);
    // The first time it has no tables.
    for name in ["x", "y"] {
        db.on.server.sql(&set("on")).await;
        store.close().await;
        assert_error(store.connect().await, "Unavailable", "read-only");
        db.on.server.sql(&set("off")).await;
        hold(&store, name).await;
    }
}

#[tokio::test]
async fn table_of_another_program_is_named_and_left_alone() {
    let db = Database::new().await;
    db.sql("SET ROLE app; CREATE TABLE fencelock_claims AS SELECT 42::bigint AS theirs").await;
    assert_error(open(&db.url(), "").connect().await, "Unfit", "that fencelock did not create");
    assert_eq!(db.number("SELECT theirs FROM fencelock_claims").await, 42);
}

#[tokio::test]
async fn client_at_the_connection_limit_keeps_working_and_a_new_one_is_told_to_wait() {
    let db = Database::new().await;
    db.sql(&format!("ALTER DATABASE {} CONNECTION LIMIT 1", db.name)).await;
    db.on
        .server
        .sql(&format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{}'",
            db.name
        ))
        .await;
    let store = connect(&db.url(), STEADY).await;
    assert_error(open(&db.url(), STEADY).connect().await, "Overloaded", "too many connections");
    let claims = [hold(&store, "x").await.0];
    for answers in futures_util::future::join_all([(); 4].map(|()| store.renew(&claims))).await {
        assert!(matches!(answers[..], [Ok(State::Held { .. })]), "{answers:?}");
    }
}

#[tokio::test]
async fn connection_that_the_server_has_closed_is_replaced() {
    let db = Database::new().await;
    let store = connect(&db.url(), STEADY).await;
    db.until(&sessions("true", "= 1")).await;
    db.sql(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{}' AND usename = 'app'", db.name)).await;
    store.connect().await.unwrap();
}

#[tokio::test]
async fn server_without_tls_or_without_disk_space_is_named() {
    // The tables go into the container's own small file system in memory, which the server must not need.
    let server = Server::start(version(), &["dynamic_shared_memory_type=mmap"], None).await;
    assert_error(open(&server.url(), "sslmode=require").connect().await, "Unfit", "turn TLS on");

    server.tool("install --directory --owner=postgres /dev/shm/small").await;
    server.sql("CREATE TABLESPACE small OWNER app LOCATION '/dev/shm/small'").await;
    server.sql("ALTER USER app SET default_tablespace = small").await;
    let store = connect(&server.url(), STEADY).await;
    server.tool("! head --bytes=100M /dev/zero >/dev/shm/filler").await;
    assert_error(ask(&store, Op::Join(claim("x"))).await, "Full", "No space left");
    server.tool("rm /dev/shm/filler").await;
    hold(&store, "x").await;
}
