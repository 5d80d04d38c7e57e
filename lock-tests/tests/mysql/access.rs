//! URLs, passwords, rights and certificates.

use lock_core::store::StoreError;
use lock_core::{DistributedLock, Locks};
use lock_mysql::MySqlStore;
use lock_tests::Harness;
use lock_tests::servers::mysql::{DDL, Flavor, PASSWORD, secured, url};
use lock_tests::servers::{Certs, free_port, scratch};
use sqlx::MySqlPool;
use sqlx::mysql::MySqlConnectOptions;

use crate::client::{Client, Database, STEADY, is_held};

on_both!(
    a_wrong_password_or_database_is_named_and_no_secret_shown,
    a_user_who_may_not_create_tables_is_given_the_ddl,
    a_password_rotates_while_a_lock_is_held,
    a_store_made_from_an_applications_pool_shares_locks_with_a_url,
    tls_to_a_server_without_it_names_the_fix,
);

async fn refusal(url: &str) -> StoreError {
    let client = Client::new(url, STEADY);
    let error = client.connect().await.unwrap_err();
    assert!(!format!("{error} {error:?} {:?}", *client).contains(PASSWORD));
    error
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    for (rest, cause) in [
        ("127.0.0.1", "no database"),
        ("/locks", "one host"),
        ("127.0.0.1:1,127.0.0.1:2/locks", "one host"),
        ("127.0.0.1/locks?ssl-mode=yes", "verify_identity"),
        ("127.0.0.1/locks?useUnicode=true", "unknown option"),
        ("127.0.0.1/locks?useSSL=true", "write ssl-mode=verify_identity"),
        ("127.0.0.1/locks?ssl=true", "write ssl-mode=verify_identity"),
        ("127.0.0.1/locks?ssl_cert_reqs=none", "ssl-mode=required"),
        ("127.0.0.1/locks?statement-cache-capacity=-1", "whole number"),
    ] {
        let config = format!("mariadb://app:{PASSWORD}@{rest}").parse().unwrap();
        let error = MySqlStore::new(config).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(PASSWORD), "{rest}: {error}");
    }
}

async fn a_store_made_from_an_applications_pool_shares_locks_with_a_url(db: Database) {
    let options: MySqlConnectOptions = db.url().parse().unwrap();
    let options = options.found_rows(false).charset("latin1").timezone("+05:00".to_owned());
    let pool = MySqlPool::connect_with(options).await.unwrap();
    let ours = format!("{STEADY}&prefix=shop&label=till#1");
    let store = MySqlStore::from_options(&pool.connect_options(), &ours).unwrap();
    assert!(!format!("{store:?}").contains(PASSWORD));
    let locks = Locks::new(store);
    let guard = locks.lock("é").await.unwrap();

    let other = db.client(&format!("{STEADY}&prefix=shop")).await;
    let holder = other.inspect("é").await.unwrap().holders.remove(0);
    assert_eq!((holder.token, holder.label.as_str()), (Some(guard.token()), "till#1"));
    // The second changes no row, and must still find one.
    for _ in 0..2 {
        assert!(locks.revoke("é", guard.token()).await.unwrap());
    }
}

#[test]
fn an_applications_options_give_the_address_or_are_refused_with_the_cause() {
    let bare = MySqlConnectOptions::new().password(PASSWORD);
    let shop = || bare.clone().database("shop");
    for (driver, options, said) in [
        (shop().host("::1"), "", "mysql://[::1]:3306/shop"),
        (shop().socket("/run/mysql.sock"), "?lease=1s", "mysql:///shop"),
        (bare.clone().database("a?b@c"), "", "mysql://localhost:3306/a?b@c"),
        (bare.clone(), "", "no database"),
        (shop(), "lease=soon", "not a duration"),
        (shop(), "ssl-mode=required", "unknown option"),
    ] {
        let made = MySqlStore::from_options(&driver, options);
        let text = made.map_or_else(|error| error.to_string(), |store| format!("{store:?}"));
        assert!(text.contains(said) && !text.contains(PASSWORD), "{text}");
    }
}

#[tokio::test]
async fn a_closed_port_is_unavailable() {
    let error = refusal(&url("app", free_port(), "locks")).await;
    assert!(matches!(&error, StoreError::Unavailable(why) if why.contains("refused")), "{error}");
}

async fn a_wrong_password_or_database_is_named_and_no_secret_shown(db: Database) {
    let error = refusal(&db.url().replace('@', "x@")).await;
    assert!(matches!(&error, StoreError::Denied(why) if why.contains("password")), "{error}");
    db.sql(&format!("DROP DATABASE {}", db.name)).await;
    let error = refusal(&db.url()).await;
    assert!(matches!(&error, StoreError::Unfit(why) if why.contains(&db.name)), "{error}");
}

async fn a_user_who_may_not_create_tables_is_given_the_ddl(db: Database) {
    let (name, port) = (&db.name, db.server.container.port());
    let user = format!("{name}@localhost");
    db.sql(&format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT SELECT, INSERT, UPDATE, DELETE ON {name}.* TO {user}")).await;
    let StoreError::Denied(why) = refusal(&url(name, port, name)).await else {
        panic!("not denied")
    };
    assert!(why.ends_with(&format!("\n{DDL}")), "the command prints only that on several lines");
    db.sql(why[why.find("CREATE TABLE").unwrap()..].trim()).await;
    Client::connect(&url(name, port, name), STEADY).await.hold("n").await;

    db.sql(&format!("REVOKE DELETE ON {name}.* FROM {user}")).await;
    let findings = Client::new(&url(name, port, name), STEADY).diagnose().await.unwrap();
    assert!(
        findings.iter().any(|finding| finding.fix.is_some() && finding.found.contains("DELETE")),
        "{findings:?}"
    );
}

async fn a_password_rotates_while_a_lock_is_held(db: Database) {
    let (name, port) = (&db.name, db.server.container.port());
    let directory = scratch();
    let file = directory.path().join("password");
    std::fs::write(&file, "old@/#%\n").unwrap();
    db.sql(&format!("CREATE USER {name}@localhost IDENTIFIED BY 'old@/#%'; GRANT ALL ON {name}.* TO {name}@localhost")).await;
    let url = format!("mysql://{name}@127.0.0.1:{port}/{name}?password_file={}", file.display());
    let client = Client::connect(&url, STEADY).await;
    let (held, _) = client.hold("n").await;

    db.sql(&format!("ALTER USER {name}@localhost IDENTIFIED BY 'new'")).await;
    db.kill_connections(name).await;
    assert!(matches!(client.connect().await, Err(StoreError::Denied(_))));
    std::fs::write(&file, "new").unwrap();
    assert!(is_held(&client.extend(&held).await));
}

#[tokio::test]
async fn tls_refuses_a_strange_server_and_a_client_with_no_certificate() {
    let setup = secured().await;
    let (good, strangers) = (setup.url(), Certs::generate());
    Client::connect(&good, STEADY).await;
    MySqlStore::from_options(&good.parse().unwrap(), STEADY).unwrap().connect().await.unwrap();
    let (address, _) = good.split_once('?').unwrap();
    let ca = strangers.path("ca.crt");
    let own_ca = good.split_once("ssl-mode=verify_identity&").unwrap().1;
    Client::connect(&format!("{address}?{own_ca}"), STEADY).await;
    for (options, cause) in [
        (format!("ssl-mode=verify_identity&ssl-ca={}", ca.display()), "certificate"),
        (format!("ssl-ca={}", ca.display()), "certificate"),
        ("ssl-mode=verify_identity".into(), "write ssl-ca=FILE"),
        // The certificate has a trusted authority, and is for another host.
        (format!("{own_ca}&tls-sni-servername=other.test"), "write tls-sni-servername"),
        (format!("ssl-ca={}.missing", ca.display()), "cannot read ssl-ca"),
    ] {
        let error = refusal(&format!("{address}?{options}")).await;
        assert!(
            matches!(&error, StoreError::Unfit(why) if why.contains(cause)),
            "{options}: {error}"
        );
    }
    let error = refusal(&format!("{address}?ssl-mode=required")).await;
    assert!(matches!(error, StoreError::Denied(_)), "{error}");
}

/// rustls cannot choose between two crypto providers. Nothing else in this program installs one.
#[tokio::test]
async fn verify_ca_works_in_a_program_that_also_links_ring() {
    #[allow(deprecated, reason = "applications still use it")]
    let _is_linked = rustls::crypto::ring::default_provider();
    let setup = secured().await;
    let url = setup.url().replace("verify_identity", "verify_ca&tls-sni-servername=other.test");
    Client::connect(&url, STEADY).await.hold("n").await;
}

async fn tls_to_a_server_without_it_names_the_fix(db: Database) {
    let error = refusal(&format!("{}?ssl-mode=required", db.url())).await;
    assert!(matches!(&error, StoreError::Unfit(why) if why.contains("=disabled")), "{error}");
}

#[tokio::test]
async fn an_unsupported_login_plugin_is_named() {
    let db = Database::new(Flavor::MariaDb).await;
    let name = &db.name;
    db.sql(&format!(
        "INSTALL SONAME 'auth_ed25519'; \
         CREATE USER {name}@localhost IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"
    ))
    .await;
    let error = refusal(&url(name, db.server.container.port(), name)).await;
    let names_both = |why: &str| why.contains("ed25519") && why.contains("mysql_native_password");
    assert!(matches!(&error, StoreError::Unfit(why) if names_both(why)), "{error}");
}

#[tokio::test]
async fn a_url_with_a_socket_needs_no_host() {
    let directory = scratch();
    let path = directory.path().join("mysql.sock");
    let listener = tokio::net::UnixListener::bind(&path).unwrap();
    let client = Client::new(&format!("mysql:///locks?socket={}", path.display()), STEADY);
    tokio::select! {
        accepted = listener.accept() => drop(accepted.unwrap()),
        ended = client.connect() => panic!("the socket was not dialled: {ended:?}"),
    }
}
