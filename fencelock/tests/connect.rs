//! Picking a backend by its URL.

use fencelock::{Error, connect, connect_lazy};

const BACKENDS: [(&str, &str, bool); 4] = [
    ("redis", "REDIS://app:hunter2@127.0.0.1:1", cfg!(feature = "redis")),
    ("zookeeper", "zk://app:hunter2@127.0.0.1:1", cfg!(feature = "zookeeper")),
    ("mysql", "mariadb://app:hunter2@127.0.0.1:1/shop", cfg!(feature = "mysql")),
    ("postgres", "postgresql://app:hunter2@127.0.0.1:1/shop", cfg!(feature = "postgres")),
];

#[tokio::test]
async fn closed_port_or_missing_feature_is_named() {
    for (feature, url, enabled) in BACKENDS {
        let error = connect(url).await.unwrap_err();
        match &error {
            Error::Unavailable { store, .. } if enabled => assert!(store.contains("127.0.0.1:1")),
            Error::Config(text) if !enabled => {
                assert!(text.contains(&format!("feature \"{feature}\"")))
            }
            other => panic!("{other:?}"),
        }
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn lazy_client_starts_while_the_store_is_down() {
    for (_, url, enabled) in BACKENDS {
        assert_eq!(connect_lazy(url).is_ok(), enabled);
        let Ok(locks) = connect_lazy(url) else { continue };
        assert!(matches!(locks.try_lock("x").await, Err(Error::Unavailable { .. })));
        assert!(!format!("{locks:?}").contains("hunter2"));
    }
}

#[test]
fn every_scheme_reaches_its_backend_or_names_its_feature() {
    let urls = [
        "redis://a rediss://a valkey://a valkeys://a redis+sentinel://a/b valkeys+cluster://a \
         redis+unix:///a unix:///a",
        "zookeeper://a zk://a",
        "mysql://app@a/b mariadb://app@a/b",
        "postgres://app@a/b postgresql://app@a/b",
    ];
    for ((feature, _, enabled), urls) in BACKENDS.into_iter().zip(urls) {
        for url in urls.split(' ') {
            match connect_lazy(url) {
                Ok(_) => assert!(enabled, "{url}"),
                Err(error) => assert!(
                    !enabled && error.to_string().contains(&format!("{feature:?}")),
                    "{url}: {error}"
                ),
            }
        }
    }
}

#[test]
fn sqlite_reaches_its_backend_or_names_its_feature() {
    match connect_lazy("sqlite://locks.db") {
        Ok(locks) => assert_eq!(locks.config().path(), "locks.db"),
        Err(error) => assert!(error.to_string().contains("feature \"sqlite\""), "{error}"),
    }
    assert_eq!(connect_lazy("sqlite:locks.db").is_ok(), cfg!(feature = "sqlite"));
}

#[test]
fn unknown_scheme_or_option_is_named() {
    assert!(
        connect_lazy("etcd://127.0.0.1:1")
            .unwrap_err()
            .to_string()
            .contains("unknown scheme etcd://")
    );
    let urls = BACKENDS.into_iter().filter_map(|(_, url, enabled)| enabled.then_some(url));
    for url in urls.chain(["memory://"]) {
        assert!(
            connect_lazy(format!("{url}?leese=5s")).unwrap_err().to_string().contains("\"leese\"")
        );
    }
}

#[tokio::test]
async fn each_memory_url_is_a_private_store() {
    let (a, b) = (connect("memory://").await.unwrap(), connect(" Memory:///\n").await.unwrap());
    let _held = a.lock("x").await.unwrap();
    assert!(b.try_lock("x").await.unwrap().is_some());
}
