//! Logins, ACLs and TLS.

use lock_tests::servers::{Break, Certs, Proxy, Setup, scratch};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Permission};

use super::*;

#[track_caller]
fn assert_denied(result: Result<Locks, Error>) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Denied { .. }), "{error}");
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
}

async fn assert_out_of_reach(client: &Client, parent: &str) {
    let node = format!("{parent}/{}", client.list_children(parent).await.unwrap()[0]);
    let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    let denied = Some(zookeeper_client::Error::NoAuth);
    assert_eq!(client.delete(&node, None).await.err(), denied);
    assert_eq!(client.set_data(&node, b"", None).await.err(), denied);
    assert_eq!(client.create(&format!("{parent}/lock-"), b"", &options).await.err(), denied);
}

#[tokio::test]
async fn other_users_cannot_delete_or_revoke_a_digest_users_claims() {
    let zookeeper = SINGLE.get().await;
    let anonymous = fresh(&zookeeper.url(), 20);
    let login = |login: &str| anonymous.replace("://", &format!("://{login}@"));
    let guard = connect(&login("app:p%40ss%2F%23%25")).await.unwrap().lock("job").await.unwrap();

    let client = zookeeper.client().await;
    assert_out_of_reach(&client, &path(&anonymous, "job")).await;
    client.auth("digest", b"other:0ther").await.unwrap();
    assert_out_of_reach(&client, &path(&anonymous, "job")).await;
    assert_denied(connect(&anonymous).await);
    assert_denied(connect(&login("app:hunter2")).await);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_login_guards_its_claims_also_where_locks_is_open_to_all() {
    let zookeeper = SINGLE.get().await;
    let anonymous = fresh(&zookeeper.url(), 20);
    connect(&anonymous).await.unwrap();
    let locks = connect(&anonymous.replace("://", "://app:s3cret@")).await.unwrap();
    let guard = locks.lock("job").await.unwrap();
    assert_out_of_reach(&zookeeper.client().await, &path(&anonymous, "job")).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn sasl_users_share_locks_once_the_acl_of_locks_names_both() {
    let zookeeper = SECURE.get().await;
    let url = fresh(&zookeeper.url(), 20);
    // A certificate is an identity too.
    let as_other =
        |url: &str| url.replace("app:s3cret", "other:0ther").replace("/client.", "/server.");
    let guard = connect(&url).await.unwrap().lock("job").await.unwrap();
    assert_out_of_reach(&zookeeper.client().await, &path(&url, "job")).await;
    assert_denied(connect(&as_other(&url)).await);
    assert_denied(connect(&url.replace("s3cret", "hunter2")).await);
    guard.release().await.unwrap();

    // The least rights: the two users get nothing but these two nodes.
    let url = fresh(&zookeeper.url(), 20);
    let (client, root) = (zookeeper.client().await, format!("/{}", config(&url).prefix()));
    let both = ["app", "other"].map(|user| Acl::new(Permission::ALL, AuthId::new("sasl", user)));
    client.mkdir(&root, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await.unwrap();
    for node in ["locks", "fencelock"] {
        let options = CreateMode::Persistent.with_acls(Acls::new(&both));
        client.create(&format!("{root}/{node}"), b"", &options).await.unwrap();
    }
    client
        .set_acl(&root, &[Acl::new(Permission::ALL, AuthId::new("sasl", "admin"))], None)
        .await
        .unwrap();
    let guard = connect(&url).await.unwrap().lock("job").await.unwrap();
    let other = connect(&as_other(&url)).await.unwrap();
    let waiter = queue_up(&other, "job").await;
    assert!(other.diagnose().await.unwrap().iter().all(|finding| finding.fix.is_none()));
    assert!(other.revoke("job", guard.token()).await.unwrap());
    timeout(PATIENCE, guard.lost()).await.unwrap();
    drop(guard);
    granted(waiter).await.release().await.unwrap();
    zookeeper.open(config(&url)).stamp("job", PATIENCE).await.unwrap();
    connect(&format!("{url}&token_offset={}", 1_u64 << 60)).await.unwrap();
    assert!(u64::from(other.lock("job").await.unwrap().token()) > 1 << 60);
}

#[tokio::test]
async fn tls_refuses_an_unknown_authority_and_a_missing_certificate() {
    let zookeeper = SECURE.get().await;
    let url = fresh(&zookeeper.url(), 20);
    let file = |certs: &Certs, file: &str| certs.path(file).display().to_string();
    let (ours, strange) = (zookeeper.certs(), Certs::generate());
    let identity =
        format!("&tls_cert={}&tls_key={}", file(ours, "client.crt"), file(ours, "client.key"));
    let anonymous = url.replace(&identity, "");
    for (url, hint) in [
        (url.replace(&file(ours, "ca.crt"), &file(&strange, "ca.crt")), "TLS failed"),
        (anonymous.replace(&format!("&tls_ca={}", file(ours, "ca.crt")), ""), "set tls_ca"),
        (anonymous, "TLS failed"),
        (url.replace("ca.crt", "missing.crt"), "cannot read tls_ca"),
        (url.replace("ca.crt", "client.key"), "has no certificate"),
        (url.replace("client.key", "client.crt"), "PEM"),
    ] {
        let error = connect(&url).await.unwrap_err().to_string();
        assert!(error.contains(hint) && !error.contains("s3cret"), "{error}");
    }
}

#[tokio::test]
async fn a_sasl_password_rotates_while_a_lock_is_held() {
    let zookeeper = zookeeper::secure().await;
    let folder = scratch();
    let file = folder.path().join("password");
    std::fs::write(&file, "s3cret\n").unwrap();
    let url = fresh(&zookeeper.url(), 60).replace(":s3cret", "");
    let locks = connect(&format!("{url}&password_file={}", file.display())).await.unwrap();
    let guard = locks.lock("job").await.unwrap();

    std::fs::write(&file, "n3w\n").unwrap();
    zookeeper.server(0).exec(["sed", "-i", "s/s3cret/n3w/", "/conf/jaas.conf"]).await;
    zookeeper.strike("restart").await;
    assert_denied(connect(&fresh(&zookeeper.url(), 60)).await);
    assert_eq!(locks.inspect("job").await.unwrap().holders[0].token, Some(guard.token()));
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_digest_password_rotates_while_a_lock_is_held() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let folder = scratch();
    let file = folder.path().join("password");
    std::fs::write(&file, "old").unwrap();
    let url =
        fresh(&format!("zk://app@127.0.0.1:{}?password_file={}", proxy.port(), file.display()), 20);
    let locks = connect(&url).await.unwrap();
    let guard = locks.lock("job").await.unwrap();

    let admin = zookeeper.client().await;
    admin.auth("digest", b"app:old").await.unwrap();
    admin.auth("digest", b"app:new").await.unwrap();
    let root = format!("/{}/locks", config(&url).prefix());
    admin.set_acl(&root, &Acls::creator_all(), None).await.unwrap();
    std::fs::write(&file, "new").unwrap();
    proxy.break_connections(Break::Reset);
    let reconnected = || async { (proxy.accepted() > 1).then_some(()) };
    eventually("the client reconnects", reconnected).await;

    let later = locks.lock("later").await.unwrap();
    let waiter = queue_up(&connect(&url).await.unwrap(), "later").await;
    guard.release().await.unwrap();
    later.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
    assert_eq!(admin.count_descendants_number(&root).await, Ok(0));
}

#[tokio::test]
async fn a_login_that_the_server_breaks_off_is_tried_again() {
    let zookeeper = SINGLE.get().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = fresh(&format!("zk://app:s3cret@127.0.0.1:{}", proxy.port()), 20);
    proxy.lose_reply(0, Break::Reset);
    zookeeper.open(config(&url)).connect().await.unwrap();
    assert!(!proxy.awaits_reply());
}
