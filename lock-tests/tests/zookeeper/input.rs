//! URLs, good and bad.

use super::*;

#[test]
fn a_bad_url_says_what_to_write_and_shows_no_password() {
    for (rest, hint) in [
        ("", "no host"),
        ("127.0.0.1?timeout=3", "tls_ca"),
        ("127.0.0.1?auth=kerberos", "digest or sasl"),
        ("127.0.0.1?auth=sasl&auth=digest", "twice"),
        ("127.0.0.1?tls_cert=a&tls_key=b", "needs tls_ca"),
        ("127.0.0.1?tls_ca=a&tls_key=b", "both or none"),
        ("127.0.0.1,127.1?tls_ca=a", "DNS name"),
        ("127.0.0.1/a//b", "chroot"),
        ("127.0.0.1/🔒", "chroot"),
        ("127.0.0.1?prefix=a/..", "prefix"),
        ("127.0.0.1#a", "%23"),
    ] {
        let error = ZooKeeperStore::new(config(&format!("zk://app:hunter2@{rest}"))).unwrap_err();
        assert!(matches!(&error, Error::Config(text) if text.contains(hint)), "{rest}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert_eq!(config("zk://127.0.0.1/a%2Cb").path(), "a,b");
    assert!(ZooKeeperStore::new(config("redis://127.0.0.1")).is_err());
    assert!(ZooKeeperStore::new(config("zk://localhost,127.0.0.1,[::1]?tls_ca=a")).is_ok());
    let store = ZooKeeperStore::new(config("zk://app:hunter2@127.0.0.1,[::1]:2182/a")).unwrap();
    assert!(!format!("{store:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_closed_port_is_unavailable_and_says_why() {
    let error = connect(&format!("zk://app:hunter2@127.0.0.1:{}", free_port())).await.unwrap_err();
    assert!(
        matches!(&error, Error::Unavailable { cause, .. } if cause.contains("refused")),
        "{error}"
    );
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[tokio::test]
async fn half_a_login_is_a_configuration_error() {
    for login in ["app", ":hunter2"] {
        let error = connect(&format!("zk://{login}@127.0.0.1:{}", free_port())).await.unwrap_err();
        assert!(matches!(&error, Error::Config(text) if text.contains("user:password")), "{error}");
    }
}

#[tokio::test]
async fn servers_that_are_down_are_passed_over_and_the_chroot_comes_before_the_prefix() {
    let zookeeper = SINGLE.get().await;
    let ports = [free_port(), zookeeper.server(0).port(), free_port()];
    let hosts = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
    let url = fresh(&format!("zookeeper://{hosts}/a/b/"), 20);
    for _ in 0..8 {
        let guard = connect(&url).await.unwrap().lock("job").await.unwrap();
        let children =
            zookeeper.client().await.list_children(&format!("/a/b{}", path(&url, "job"))).await;
        assert_eq!(children.unwrap().len(), 1);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn diagnosis_tells_the_version_and_the_size_of_the_ensemble() {
    let zookeeper = ENSEMBLE.get().await;
    let findings = connect(&fresh(&zookeeper.url(), 20)).await.unwrap().diagnose().await.unwrap();
    assert!(findings.iter().all(|finding| finding.fix.is_none()), "{findings:?}");
    let found =
        |topic: &str| &findings.iter().find(|finding| finding.topic == topic).unwrap().found;
    assert_eq!(found("version").split('.').count(), 3, "{findings:?}");
    assert!(found("replication").starts_with("3 voting servers"), "{findings:?}");
    assert!(found("rights").contains("an ACL guards"), "{findings:?}");
}
