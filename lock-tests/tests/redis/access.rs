//! Logins, rights and TLS.

use lock_tests::Harness;
use lock_tests::servers::redis::{PUBSUB_RIGHTS, RIGHTS, Server, image, secured};
use lock_tests::servers::{Certs, free_port, scratch};

use crate::*;

fn as_user(server: &Server, login: &str) -> String {
    format!("redis://{login}@127.0.0.1:{}", server.port())
}

#[test]
fn manual_lists_the_rights_that_are_tested() {
    let manual = std::fs::read_to_string("../docs/redis.md").unwrap().replace("\n   ", "");
    assert!(manual.contains(RIGHTS) && manual.contains(PUBSUB_RIGHTS));
}

#[tokio::test]
async fn wrong_or_missing_password_is_denied_and_never_shown() {
    let server = Server::new(image(0), "requirepass right").await;
    for login in [":hunter2", "nobody:hunter2", ""] {
        for protocol in ["protocol=2", "protocol=3"] {
            let error = try_connect(&as_user(&server, login), protocol).await.unwrap_err();
            let Error::Denied { cause, .. } = &error else { panic!("{login} {protocol}: {error}") };
            assert!(
                cause.contains("password") && !format!("{error:?}").contains("hunter2"),
                "{error}"
            );
        }
    }
    for url in [format!("{}/3", server.url()), as_user(&server, "hunter2")] {
        let error = try_connect(&url, "").await.unwrap_err();
        assert!(
            matches!(&error, Error::Denied { cause, .. } if cause.contains(":secret@")),
            "{error}"
        );
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
    assert!(!format!("{:?}", store(&as_user(&server, ":hunter2"), "")).contains("hunter2"));
    connect(&as_user(&server, ":right"), "").await;
}

#[tokio::test]
async fn closed_port_is_unavailable() {
    for scheme in ["redis", "rediss", "redis+cluster", "redis+sentinel"] {
        let url = format!("{scheme}://127.0.0.1:{}/0", free_port());
        let error = try_connect(&url, "").await.unwrap_err();
        assert!(
            matches!(&error, Error::Unavailable { cause, .. } if cause.contains("refused")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn each_missing_right_is_named_at_connect() {
    let setup = SINGLE.get().await;
    let (server, keys) = (&setup.server, "~acl:lock:* ~acl:fencelock:*");
    let refusal = async |rules: String| {
        server.run(&format!("ACL SETUSER short reset on >pw {rules}")).await;
        match try_connect(&as_user(server, "short:pw"), "prefix=acl").await {
            Err(Error::Denied { cause, .. }) => cause.to_lowercase(),
            other => panic!("{rules}: {other:?}"),
        }
    };
    // Only listing needs `+scan` and `+hscan`.
    for right in RIGHTS.split(' ').filter(|right| !right.ends_with("scan")) {
        let cause = refusal(format!("{keys} {RIGHTS} -{}", &right[1..])).await;
        assert!(cause.contains(&right[1..]), "{right}: {cause}");
    }
    for (has, lacks) in [("~acl:lock:*", "~acl:fencelock:*"), ("~acl:fencelock:*", "~acl:lock:*")] {
        let cause = refusal(format!("{has} {RIGHTS}")).await;
        assert!(cause.contains(lacks), "{cause}");
    }
}

#[tokio::test]
async fn users_with_and_without_pubsub_hand_over_to_each_other() {
    let setup = SINGLE.get().await;
    let (server, rules) = (&setup.server, format!("on >pw ~mix:lock:* ~mix:fencelock:* {RIGHTS}"));
    server.run(&format!("ACL SETUSER deaf {rules}")).await;
    server.run(&format!("ACL SETUSER hearing {rules} &mix:fencelock:* {PUBSUB_RIGHTS}")).await;
    // No renewal comes in time to stand in for a wake-up.
    let options = "prefix=mix&max_lease=1h&lease=1h&safety=relaxed";
    let deaf = connect(&as_user(server, "deaf:pw"), options).await;
    let hearing = connect(&as_user(server, "hearing:pw"), options).await;
    for (holder, waiter) in [(&deaf, &hearing), (&hearing, &deaf), (&hearing, &hearing)] {
        let guard = holder.lock("a").await.unwrap();
        let next = tokio::spawn(waiter.lock("a").into_future());
        waiters(holder, "a", 1).await;
        guard.release().await.unwrap();
        soon(next).await.unwrap().unwrap().release().await.unwrap();
    }
    for (locks, expected) in [(deaf, &["rights"][..]), (hearing, &[])] {
        assert_eq!(faults(&locks).await, expected);
    }
}

#[tokio::test]
async fn password_rotates_while_a_lock_is_held() {
    let setup = SINGLE.get().await;
    let (server, directory) = (&setup.server, scratch());
    let file = directory.path().join("password");
    std::fs::write(&file, "old\n").unwrap();
    server.run("ACL SETUSER rotor on >old ~* &* +@all").await;
    let options = format!("prefix=rotor&password_file={}", file.display());
    let locks = connect(&as_user(server, "rotor"), &options).await;
    let guard = locks.lock("a").await.unwrap();

    server.run("ACL SETUSER rotor >new").await;
    std::fs::write(&file, "new\n").unwrap();
    server.run("ACL SETUSER rotor <old").await;
    server.run("CLIENT KILL USER rotor").await;
    outlives_its_lease(&guard).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn tls_checks_both_ends() {
    let (setup, strangers) = (secured().await, Certs::generate());
    let (url, certs) = (setup.url(), setup.certs.as_ref().unwrap());
    let swap = |url: &str, file: &str| {
        url.replace(certs.path(file).to_str().unwrap(), strangers.path(file).to_str().unwrap())
    };
    let untrusted = swap(&url, "ca.crt");
    let anonymous = url.split("&tls_cert").next().unwrap().to_owned();
    let missing = url.replace("ca.crt", "none.crt");
    let plain = url.split('?').next().unwrap().replace("rediss", "redis");
    for (url, word) in [
        (&untrusted, "tls_ca="),
        (&missing, "none.crt"),
        (&swap(&url, "client.key"), "tls_key"),
        (&plain, "rediss"),
    ] {
        let error = try_connect(url, "").await.unwrap_err();
        assert!(matches!(&error, Error::Config(cause) if cause.contains(word)), "{error}");
    }
    // The server's alert races with its closing the connection.
    let error = try_connect(&anonymous, "").await.unwrap_err();
    assert!(matches!(error, Error::Config(_) | Error::Unavailable { .. }), "{error}");

    let read = |file: &str| std::fs::read(certs.path(file)).unwrap();
    let identity =
        redis::ClientTlsConfig { client_cert: read("client.crt"), client_key: read("client.key") };
    let files =
        redis::TlsCertificates { client_tls: Some(identity), root_cert: Some(read("ca.crt")) };
    let client = redis::Client::build_with_tls(url.split('?').next().unwrap(), files).unwrap();
    let lent = Locks::new(RedisStore::from_client(&client, "prefix=p&max_lease=2s").unwrap());
    lent.lock("b").await.unwrap().release().await.unwrap();

    let insecure = format!("{untrusted}&prefix=p&max_lease=2s#insecure").parse().unwrap();
    assert!(Locks::new(RedisStore::new(insecure).unwrap()).lock("a").await.unwrap().is_held());
}
