//! The URLs that redis-rs takes, and those that nobody should.

use lock_tests::servers::scratch;
use tokio::net::{TcpStream, UnixListener};

use crate::*;

#[tokio::test]
async fn driver_urls_reach_the_same_database_as_the_driver() {
    let setup = SINGLE.get().await;
    let (port, directory) = (setup.server.port(), scratch());
    setup.server.run("ACL SETUSER socket on >pw ~* &* +@all").await;
    let path = directory.path().join("redis.sock");
    let listener = UnixListener::bind(&path).unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let path = path.display();
    for url in [
        format!("redis://localhost:{port}/"),
        format!("valkey://127.0.0.1:{port}/2?protocol=resp3"),
        format!("redis://socket:pw@127.0.0.1:{port}/3?protocol=2"),
        format!("unix://{path}"),
        format!("redis+unix://{path}?db=4&user=socket&pass=pw"),
        format!("valkey+unix://{path}?db=5&protocol=3"),
    ] {
        let guard = connect(&url, "prefix=urls").await.lock(&url).await.unwrap();
        let driver = redis::Client::open(url.as_str()).unwrap();
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let mut driver =
            driver.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
        let mut exists = redis::cmd("EXISTS");
        assert!(
            exists.arg(format!("urls:lock:{url}")).query_async::<bool>(&mut driver).await.unwrap(),
            "{url}"
        );
        let client = redis::Client::open(url.as_str()).unwrap();
        let twin =
            Locks::new(RedisStore::from_client(&client, "?prefix=urls&max_lease=2s").unwrap());
        assert!(twin.try_lock(&url).await.unwrap().is_none(), "{url}");
        guard.release().await.unwrap();
    }
    let denied =
        try_connect(&format!("unix://{path}?user=socket&pass=hunter2"), "").await.unwrap_err();
    assert!(matches!(denied, Error::Denied { .. }) && !format!("{denied:?}").contains("hunter2"));
}

#[test]
fn bad_url_names_its_fix_and_no_secret() {
    for (url, fix) in [
        ("redis://", "name a host"),
        ("redis://:hunter2@localhost,127.0.0.1", "redis+cluster://"),
        ("redis://:hunter2@localhost/hunter2", "database"),
        ("redis://localhost/-1", "database"),
        ("redis://localhost#hunter2", "#insecure"),
        ("redis://localhost?protocol=4", "resp3"),
        ("redis://localhost?protocol=2&Protocol=3", "given twice"),
        ("redis://localhost?tls_ca=ca.crt", "rediss://"),
        ("redis://localhost?ssl=true", "rediss://"),
        ("rediss://localhost?ssl_cert_reqs=none", "#insecure"),
        ("redis://localhost?node_timeout=1s", "unknown option"),
        ("rediss://localhost?tls_cert=client.crt", "tls_key"),
        ("redis+sentinel://:hunter2@localhost", "service"),
        ("redis+cluster://localhost/1", "prefix"),
        ("redis+cluster://localhost?node_timeout=15", "unit"),
        ("unix://?pass=hunter2", "name the socket"),
        ("mysql://localhost", "redis"),
    ] {
        let Err(Error::Config(error)) = RedisStore::new(url.parse().unwrap()) else {
            panic!("{url}")
        };
        assert!(error.contains(fix) && !error.contains("hunter2"), "{url}: {error}");
    }
}

#[tokio::test]
async fn client_of_the_application_lends_its_login_and_hides_it() {
    let port = SINGLE.get().await.server.port();
    let client = redis::Client::open(format!("redis://nobody:hunter2@127.0.0.1:{port}")).unwrap();
    let locks = Locks::new(RedisStore::from_client(&client, "").unwrap());
    let denied = locks.ready().await.unwrap_err();
    assert!(matches!(denied, Error::Denied { .. }), "{denied}");
    assert!(!format!("{locks:?} {denied:?}").contains("hunter2"));
    let error = RedisStore::from_client(&client, "protocol=3").unwrap_err();
    assert!(error.to_string().contains("unknown option"), "{error}");
}

#[tokio::test]
async fn wrong_kind_of_server_or_database_is_named() {
    let setup = SINGLE.get().await;
    let host = format!("127.0.0.1:{}", setup.server.port());
    for (url, fix) in [
        (format!("redis+cluster://{host}"), "not a Cluster"),
        (format!("redis+sentinel://{host}/locks"), "only they"),
        (format!("redis://{host}/99"), "database number"),
    ] {
        let error = try_connect(&url, "").await.unwrap_err();
        assert!(matches!(&error, Error::Config(cause) if cause.contains(fix)), "{url}: {error}");
    }
}
