//! Other programs on the same paths.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use super::*;

/// A real `InterProcessMutex`.
struct Curator {
    orders: BufReader<TcpStream>,
    _process: Container,
}

impl Curator {
    async fn start(zookeeper: &ZooKeeper, path: &str) -> Self {
        let address = format!("127.0.0.1:{}", zookeeper.server(0).port());
        let process = java(include_str!("Neighbour.java"), &[&address, path]).await;
        let stream = TcpStream::connect(("127.0.0.1", process.port())).await.unwrap();
        Self { orders: BufReader::new(stream), _process: process }
    }

    /// Whether it holds the mutex afterwards.
    async fn order(&mut self, order: &str) -> bool {
        self.orders.write_all(format!("{order}\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        timeout(PATIENCE, self.orders.read_line(&mut answer)).await.unwrap().unwrap();
        answer.trim().parse().unwrap()
    }
}

#[tokio::test]
async fn curator_and_fencelock_exclude_each_other_and_share_one_queue() {
    let zookeeper = SINGLE.get().await;
    let url = fresh(&zookeeper.url(), 20);
    let name = "order:42 é";
    let mut curator = Curator::start(&zookeeper, &path(&url, name)).await;
    let locks = connect(&url).await.unwrap();

    for request in [locks.lock(name), locks.lock(name).shared(), locks.lock(name).slots(3)] {
        let guard = request.await.unwrap();
        assert!(!curator.order("try").await);
        guard.release().await.unwrap();
    }
    assert!(curator.order("try").await);
    assert!(locks.try_lock(name).await.unwrap().is_none());
    assert!(locks.try_lock(name).shared().await.unwrap().is_none());
    assert!(locks.inspect(name).await.unwrap().holders[0].is_foreign());

    let waiter = queue_up(&locks, name).await;
    curator.order("release").await;
    let guard = granted(waiter).await;
    let (is_held, (later, ())) = tokio::join!(curator.order("acquire"), async {
        until_waiters(&locks, name, 1).await;
        (queue_up(&locks, name).await, guard.release().await.unwrap())
    });
    assert!(is_held && !later.is_finished());
    curator.order("release").await;
    granted(later).await.release().await.unwrap();

    let is_inside = AtomicBool::new(false);
    let work = || async {
        assert!(!is_inside.swap(true, SeqCst), "two holders");
        tokio::time::sleep(Duration::from_millis(1)).await;
        is_inside.store(false, SeqCst);
    };
    let ours = || async {
        for _ in 0..100 {
            let guard = locks.lock(name).await.unwrap();
            work().await;
            guard.release().await.unwrap();
        }
    };
    tokio::join!(ours(), ours(), async {
        for _ in 0..100 {
            assert!(curator.order("acquire").await);
            work().await;
            curator.order("release").await;
        }
    });
    until_empty(&zookeeper, locks.config()).await;
}

#[tokio::test]
async fn a_foreign_holder_that_may_not_be_read_still_blocks_until_it_is_removed() {
    let zookeeper = SINGLE.get().await;
    let url = fresh(&zookeeper.url(), 4);
    let (client, parent) = (zookeeper.client().await, path(&url, "job"));
    client.mkdir(&parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await.unwrap();
    let hidden = [Acl::new(Permission::WRITE, AuthId::anyone())];
    let options = CreateMode::EphemeralSequential.with_acls(Acls::new(&hidden));
    client.create(&format!("{parent}/_c_1-lock-"), b"", &options).await.unwrap();

    let locks = connect(&url).await.unwrap();
    assert!(locks.try_lock("job").await.unwrap().is_none());
    let waiter = queue_up(&locks, "job").await;
    assert!(locks.remove_foreign("job").await.unwrap());
    let guard = granted(waiter).await;
    assert!(!locks.remove_foreign("job").await.unwrap());
    guard.release().await.unwrap();
}

/// Another release must be able to run beside this one.
#[tokio::test]
async fn nodes_have_format_version_1() {
    let zookeeper = SINGLE.get().await;
    let url = fresh(&zookeeper.url(), 100) + "&label=web-1";
    let (store, client) = (zookeeper.open(config(&url)), zookeeper.client().await);
    let claims = [Mode::Exclusive, Mode::Shared, Mode::Slots(3)].map(|mode| claim("a/b", mode));
    let token = token(&join_all(&store, &claims).await[0]);
    let parent = path(&url, "a%2Fb");
    let mut children = client.list_children(&parent).await.unwrap();
    children.sort_by_key(|child| child.chars().last());
    let ends: Vec<&str> = children.iter().map(|child| &child[16..]).collect();
    assert_eq!(ends, ["x-lock-0000000000", "s-lock-0000000001", "n3-lock-0000000002"]);

    let read = async |path: String| {
        let (data, stat) = client.get_data(&path).await.unwrap();
        (String::from_utf8(data).unwrap(), stat)
    };
    let (data, stat) = read(format!("{parent}/{}", children[0])).await;
    assert_eq!((&*data, stat.czxid), ("held\nweb-1", token.into()));
    assert_ne!(stat.ephemeral_owner, 0);
    assert_eq!(read(format!("{parent}/{}", children[1])).await.0, "queued\nweb-1");
    store.revoke("a/b", lock_core::store::Target::Token(token)).await.unwrap();
    let revoked = read(format!("{parent}/{}", children[0])).await.0;
    assert_eq!(revoked, format!("revoked {}\nweb-1", stat.mtime));
    store.apply(&[Op::Withdraw(claims[0].clone()), Op::Check(claims[1].clone())]).await;
    store.inspect("a/b").await.unwrap();
    let (data, stat) = read(format!("{parent}/{}", children[1])).await;
    assert_eq!((&*data, stat.version), ("held\nweb-1", 1));
    assert!(children.iter().all(|child| u64::from_str_radix(&child[..16], 16).is_ok()));
    store.stamp("a/b", Duration::from_secs(60)).await.unwrap();
    assert_eq!(read(format!("/{}/fencelock/stamps/a%2Fb", config(&url).prefix())).await.0, "60000");
}

#[tokio::test]
async fn a_stamp_whose_client_has_gone_is_swept_by_another() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 2));
    let store = zookeeper.open(config.clone());
    store.stamp("kept", Duration::from_secs(3600)).await.unwrap();
    store.stamp("once", Duration::from_millis(1500)).await.unwrap();
    store.close().await;
    let other = zookeeper.open(config.clone());
    let client = Locks::from(other.clone());
    client.ready().await.unwrap();
    let swept = || async { (zookeeper.stored(&config).await == 1).then_some(()) };
    eventually("the stamp is swept", swept).await;
    assert!(other.stamped("kept").await.unwrap().is_some());
}

#[tokio::test]
async fn old_stamps_are_swept_while_new_names_keep_being_stamped() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 4));
    let (store, client) = (zookeeper.open(config.clone()), zookeeper.client().await);
    // More than one step of a sweep.
    for n in 0..200 {
        store.stamp(&format!("old{n}"), Duration::from_secs(2)).await.unwrap();
    }
    let stamp_on = |_| async {
        loop {
            let _ = store.stamp(&fastrand::u64(..).to_string(), Duration::from_secs(2)).await;
        }
    };
    let parent = format!("/{}/fencelock/stamps", config.prefix());
    let swept = || async {
        store.sweep().await.ok()?;
        let names = client.list_children(&parent).await.ok()?;
        names.iter().all(|name| !name.starts_with("old")).then_some(())
    };
    tokio::select! {
        _ = futures_util::future::join_all((0..4).map(stamp_on)) => {}
        () = eventually("the old stamps are swept", swept) => {}
    }
}

#[tokio::test]
async fn a_sweep_opens_no_connection_and_writes_nothing_where_there_are_no_stamps() {
    let zookeeper = SINGLE.get().await;
    let proxy = lock_tests::servers::Proxy::start(zookeeper.server(0).port()).await;
    let config = config(&fresh(&format!("zk://127.0.0.1:{}", proxy.port()), 100));
    let store = zookeeper.open(config.clone());
    store.sweep().await.unwrap();
    assert_eq!(proxy.accepted(), 0);
    store.connect().await.unwrap();
    store.sweep().await.unwrap();
    let root = zookeeper.client().await.list_children(&format!("/{}", config.prefix())).await;
    assert_eq!(root.unwrap(), ["locks"]);
}
