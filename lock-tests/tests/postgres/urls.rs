//! URLs as sqlx and hosting providers write them.

use lock_core::store::Op;
use lock_core::{DistributedLock, Error};
use lock_postgres::PostgresStore;
use lock_tests::servers::postgres::PASSWORD;
use lock_tests::servers::{Certs, scratch};
use sqlx::postgres::PgConnectOptions;
use tokio::net::{TcpStream, UnixListener};

use crate::client::{Database, STEADY, ask, assert_error, claim, connect, hold, is_busy, open};

#[test]
fn bad_urls_say_why_and_show_no_password() {
    for (rest, words) in [
        ("127.0.0.1:1,127.0.0.1:2/db", "one host"),
        ("127.0.0.1/db#x", "no #"),
        ("127.0.0.1/db?sslmode=yes", "verify-full"),
        ("127.0.0.1/db?port=many", "port"),
        ("127.0.0.1/db?ssl=true", "sslmode"),
        ("127.0.0.1/db?channel_binding=yes", "require, prefer or disable"),
        ("127.0.0.1/db?channel_binding=require&sslmode=disable", "contradicts"),
        ("127.0.0.1/db%00x", "NUL"),
        ("127.0.0.1/db?schema=a%00", "NUL"),
    ] {
        let config = format!("postgres://app:hunter2@{rest}").parse().unwrap();
        let Err(Error::Config(text)) = PostgresStore::new(config) else { panic!("{rest}") };
        assert!(text.contains(words) && !text.contains("hunter2"), "{rest}: {text}");
    }
}

#[tokio::test]
async fn every_spelling_of_an_address_reaches_the_same_lock() {
    let (db, directory) = (Database::new().await, scratch());
    let (port, name) = (db.port(), &db.name);
    // The server's own socket is inside its container.
    let folder = directory.path().join("Sockets");
    std::fs::create_dir(&folder).unwrap();
    let socket = UnixListener::bind(folder.join(format!(".s.PGSQL.{port}"))).unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = socket.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let (folder, login) = (folder.display().to_string(), format!("app:{PASSWORD}"));

    hold(&connect(&db.url(), STEADY).await, "x").await;
    for url in [
        format!("POSTGRESQL://{login}@localhost:{port}/{name}/?hostaddr=127.0.0.1&sslmode=allow"),
        format!(
            "postgres://?host=127.0.0.1&port={port}&user=app&password={PASSWORD}&dbname={name}"
        ),
        format!("postgres://{login}@/{name}?host={folder}&port={port}"),
        format!("postgres://{login}@{}:{port}/{name}", folder.replace('/', "%2F")),
        format!(
            "{}?sslmode=require&channel_binding=prefer&connect_timeout=10&keepalives=1&options[work_mem]=8MB",
            db.url()
        ),
        format!("{}?pgbouncer=true&connection_limit=1&schema=public", db.pooled_url()),
    ] {
        let store = connect(&url, STEADY).await;
        assert!(is_busy(&store, "x").await && !format!("{store:?}").contains("hunter2"), "{url}");
    }

    let driver: PgConnectOptions = format!("{}?application_name=shop", db.url()).parse().unwrap();
    let store = PostgresStore::from_options(&driver, STEADY).unwrap();
    assert!(is_busy(&store, "x").await && !format!("{store:?}").contains("hunter2"));
    assert!(PostgresStore::from_options(&driver, "sslmode=require").is_err());
    let _named = connect(&db.url(), "application_name=my%20job").await;
    assert_eq!(
        db.number(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name IN ('shop', 'my job')"
        )
        .await,
        2
    );
}

#[tokio::test]
async fn schema_is_the_same_in_every_spelling_and_behind_the_pooler() {
    let db = Database::new().await;
    db.sql(
        r#"CREATE SCHEMA ops AUTHORIZATION app; CREATE SCHEMA "It's; ""odd""" AUTHORIZATION app"#,
    )
    .await;
    hold(&connect(&db.url(), "schema=ops").await, "x").await;
    for option in [
        "options=-c%20search_path%3Dops",
        "options=--search_path%3DOPS,public",
        "options[search_path]=ops",
        "search_path=%22ops%22",
        "currentSchema=ops",
    ] {
        for url in [db.url(), db.pooled_url()] {
            assert!(is_busy(&connect(&url, option).await, "x").await, "{option}");
        }
    }
    let store = PostgresStore::from_options(&db.pooled_url().parse().unwrap(), "schema=ops");
    assert!(is_busy(&store.unwrap(), "x").await);

    // The pooler's sessions have kept no schema.
    hold(&connect(&db.pooled_url(), "").await, "x").await;
    hold(&connect(&db.pooled_url(), "schema=It's;%20%22odd%22").await, "x").await;
    assert_eq!(db.number(r#"SELECT count(*) FROM "It's; ""odd""".fencelock_claims"#).await, 1);
}

#[tokio::test]
async fn only_the_intended_server_passes_tls() {
    let (db, strange) = (Database::new().await, Certs::generate());
    let [ours, theirs] = [&db.on.certs, &strange]
        .map(|certs| format!("sslrootcert={}", certs.path("ca.crt").display()));
    for mode in
        ["", "&sslmode=require", "&sslmode=verify-ca", "&sslmode=require&channel_binding=require"]
    {
        connect(&db.url(), &format!("{ours}{mode}")).await;
        assert_error(
            open(&db.url(), &format!("{theirs}{mode}")).connect().await,
            "Unfit",
            "write sslrootcert",
        );
    }
    for options in ["sslmode=require&channel_binding=require", "sslrootcert=system"] {
        assert_error(open(&db.url(), options).connect().await, "Unfit", "write sslrootcert");
    }
    // With `hostaddr` the name is only compared with the certificate's, and never looked up.
    let renamed =
        format!("{}?hostaddr=127.0.0.1", db.url().replace("127.0.0.1", "other.localhost"));
    assert_error(open(&renamed, &ours).connect().await, "Unfit", "use the host name");
    assert_error(
        open(&db.url(), "sslrootcert=/absent.crt").connect().await,
        "Unfit",
        "/absent.crt",
    );
}

#[tokio::test]
async fn names_and_labels_stay_text() {
    let db = Database::new().await;
    let store = connect(&db.url(), &format!("{STEADY}&label=%00'$$%5C")).await;
    let mut random = fastrand::Rng::with_seed(14);
    let pieces = ["\0", "'", "\"", "\\", "$$", "{", "}", ",", "NULL", " ", "é", "%", "--", ";"];
    let mut names: Vec<String> = (0..200)
        .map(|_| (0..random.usize(1..6)).map(|_| *random.choice(&pieces).unwrap()).collect())
        .collect();
    names.push((0..1024).map(|_| random.alphanumeric()).collect());
    names.sort();
    names.dedup();
    for name in &names {
        ask(&store, Op::Join(claim(name))).await.unwrap();
    }
    let queues = store.list("", None).await.unwrap().queues;
    assert!(queues.iter().map(|queue| &queue.name).eq(&names));
    assert!(queues.iter().all(|queue| queue.holders[0].label == "\0'$$\\"));
}
