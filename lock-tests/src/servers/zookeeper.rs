//! ZooKeeper: one server, one with TLS and SASL, and an ensemble of three.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use lock_core::store::StoreError;
use lock_core::{Config, DistributedLock, Locks};
use lock_zookeeper::ZooKeeperStore;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use zookeeper_client::{Client, Error};

use super::{Certs, Container, Proxy, Setup, Spec, eventually, free_port};
use crate::Harness;

/// Short ticks allow short leases. A follower that is cut off goes on answering for `syncLimit`.
const SETTINGS: &str = "tickTime=100\ninitLimit=200\nsyncLimit=60\nmaxSessionTimeout=120000\n\
    dataDir=/data\nadmin.enableServer=false\nclientPortAddress=127.0.0.1\nmaxClientCnxns=0\n";

/// The SASL users of [`secure`].
const USERS: &str = r#"Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required user_app="s3cret" user_other="0ther";
};"#;

/// A ZooKeeper store.
pub struct ZooKeeper {
    url: String,
    /// Where an anonymous client reaches it, for the driver.
    address: String,
    servers: Vec<Container>,
    /// For each server of an ensemble, its ways to the others when it follows them.
    links: Vec<Vec<Proxy>>,
    certs: Option<Certs>,
}

/// One server with no login.
pub async fn single() -> ZooKeeper {
    single_with("").await
}

/// One server, with more lines for `zoo.cfg`.
pub async fn single_with(settings: &str) -> ZooKeeper {
    ZooKeeper::start(vec![spec(settings)], |address| format!("zookeeper://{address}"))
        .await
        .warm()
        .await
}

/// One server, reached over TLS with a client certificate, as the SASL user `app`.
pub async fn secure() -> ZooKeeper {
    let (port, certs) = (free_port(), Certs::generate());
    let settings = format!(
        "secureClientPort={port}\nsecureClientPortAddress=127.0.0.1\n\
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         ssl.keyStore.location=/certs/server.pem\nssl.keyStore.type=PEM\n\
         ssl.trustStore.location=/certs/ca.crt\nssl.trustStore.type=PEM\n\
         authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n"
    );
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|file| certs.path(file));
    let (ca, cert, key) = (ca.display(), cert.display(), key.display());
    let url = format!(
        "zk://app:s3cret@127.0.0.1:{port}?auth=sasl&tls_ca={ca}&tls_cert={cert}&tls_key={key}"
    );
    let store = ZooKeeper::start(vec![spec(&settings).certs(&certs)], |_| url).await;
    ZooKeeper { certs: Some(certs), ..store }.warm().await
}

/// Three servers, reached with a digest login and a chroot.
pub async fn replicated() -> ZooKeeper {
    let ports = [(); 3].map(|()| (free_port(), free_port()));
    let (mut specs, mut links) = (Vec::new(), Vec::new());
    for own in 0..ports.len() {
        let (mut members, mut proxies) = (String::new(), Vec::new());
        for (id, &(mut quorum, election)) in ports.iter().enumerate() {
            if id != own {
                let proxy = Proxy::start(relay(quorum).await).await;
                quorum = proxy.port();
                proxies.push(proxy);
            }
            members += &format!("server.{}=127.0.0.1:{quorum}:{election}\n", id + 1);
        }
        specs.push(spec(&members).file("/data/myid", (own + 1).to_string()));
        links.push(proxies);
    }
    let url = |address: &str| format!("zookeeper://app:s3cret@{address}/teams/a");
    ZooKeeper { links, ..ZooKeeper::start(specs, url).await }.warm().await
}

/// One server of an ensemble whose other two are down, with more lines for `zoo.cfg`.
pub async fn without_quorum(settings: &str) -> Container {
    let member = |id| format!("server.{id}=127.0.0.1:{}:{}\n", free_port(), free_port());
    let members: String = (1..=3).map(member).collect();
    spec(&(members + settings)).file("/data/myid", "1").start().await
}

/// A port that leads to `target`, and waits a moment for that to open.
///
/// A follower may dial before its new leader listens. It dials again if it is refused, but if a
/// proxy accepts and then hangs up, the election stalls for `initLimit`.
async fn relay(target: u16) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut follower, _)) = listener.accept().await {
            tokio::spawn(async move {
                for _ in 0..100 {
                    if let Ok(mut leader) = TcpStream::connect(("127.0.0.1", target)).await {
                        let _ = (follower.set_nodelay(true), leader.set_nodelay(true));
                        let _ = copy_bidirectional(&mut follower, &mut leader).await;
                        return;
                    }
                    sleep(Duration::from_millis(20)).await;
                }
            });
        }
    });
    port
}

/// A store that is already running. It has no faults.
pub fn existing(url: &str) -> ZooKeeper {
    let config: Config = url.parse().expect("a ZooKeeper URL");
    let hosts: Vec<String> = config.hosts().iter().map(ToString::to_string).collect();
    let (servers, links, certs) = Default::default();
    ZooKeeper { url: url.into(), address: hosts.join(","), servers, links, certs }
}

fn spec(settings: &str) -> Spec {
    let port = free_port();
    // With few Netty threads, one case's TLS handshake stalls another case's connection.
    let command = "java -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
        -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dznode.container.checkIntervalMs=200 \
        -Dio.netty.eventLoopThreads=32 -Djava.security.auth.login.config=/conf/jaas.conf \
        org.apache.zookeeper.server.quorum.QuorumPeerMain /conf/zoo.cfg";
    Spec::new("zookeeper", port, command.split_whitespace())
        .file("/conf/zoo.cfg", format!("clientPort={port}\n{SETTINGS}{settings}"))
        .file("/conf/jaas.conf", USERS)
}

impl ZooKeeper {
    async fn start(specs: Vec<Spec>, url: impl FnOnce(&str) -> String) -> Self {
        let servers = join_all(specs.into_iter().map(Spec::start)).await;
        let hosts = servers.iter().map(|server| format!("127.0.0.1:{}", server.port()));
        let address = hosts.collect::<Vec<_>>().join(",");
        Self { url: url(&address), address, servers, links: Vec::new(), certs: None }
    }

    /// A JVM loads its classes on first use, and on a busy machine that outlasts a short lease.
    async fn warm(self) -> Self {
        self.serving().await;
        let joint = if self.url.contains('?') { '&' } else { '?' };
        let url = format!("{}{joint}prefix=warm&lease=60s&max_lease=60s", self.url);
        let locks = Locks::from(self.open(url.parse().unwrap()));
        let take_turn = async |_| drop(locks.lock("warm").await.unwrap());
        join_all((0..50).map(take_turn)).await;
        locks.inspect("warm").await.unwrap();
        locks.close().await.unwrap();
        for _ in 0..20 {
            let store = self.open(url.parse().unwrap());
            store.connect().await.unwrap();
            store.close().await;
        }
        self
    }

    /// One of its servers.
    pub fn server(&self, index: usize) -> &Container {
        &self.servers[index]
    }

    /// The certificates of [`secure`].
    pub fn certs(&self) -> &Certs {
        self.certs.as_ref().expect("a server with TLS")
    }

    /// A client of the driver. It logs in only to an [`existing`] store.
    pub async fn client(&self) -> Client {
        let config: Config = self.url.parse().unwrap();
        let mut connector = Client::connector().with_session_timeout(Duration::from_secs(30));
        if let (true, Some(user)) = (self.servers.is_empty(), config.user()) {
            let password = config.password().await.unwrap().unwrap_or_default();
            connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
        }
        let connect = || async { connector.clone().connect(&self.address).await.ok() };
        eventually("ZooKeeper gives a session", connect).await
    }

    /// Waits until every server serves, and returns the index of the leader.
    pub async fn serving(&self) -> usize {
        let probe = || async {
            let modes = join_all(self.servers.iter().map(mode)).await;
            let modes: Vec<String> = modes.into_iter().collect::<Option<_>>()?;
            modes.iter().position(|mode| mode != "follower")
        };
        if self.certs.is_some() {
            // The secure port opens later, and a JVM's first handshake is slow.
            let shake = || async {
                let result = self.open(self.url.parse().unwrap()).connect().await;
                matches!(result, Ok(()) | Err(StoreError::Denied(_))).then_some(())
            };
            self.server(0).eventually("TLS works", shake).await;
        }
        self.server(0).eventually("every server serves", probe).await
    }

    /// Holds back all that a follower and its leader say to each other, until [`Self::heal`].
    pub fn cut_off(&self, follower: usize) {
        self.links[follower].iter().for_each(Proxy::hang);
    }

    /// Ends every cut.
    pub fn heal(&self) {
        self.links.iter().flatten().for_each(Proxy::heal);
    }
}

/// `standalone`, `leader` or `follower`, if the server serves.
async fn mode(server: &Container) -> Option<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", server.port())).await.ok()?;
    stream.write_all(b"srvr").await.ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.ok()?;
    reply.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
}

#[async_trait]
impl Harness for ZooKeeper {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        Arc::new(ZooKeeperStore::new(config).unwrap())
    }

    async fn stored(&self, config: &Config) -> usize {
        let parts = [config.path(), config.prefix()].into_iter().filter(|part| !part.is_empty());
        let root: String = parts.flat_map(|part| ["/", part]).collect();
        let client = self.client().await;
        let mut stored = 0;
        for parent in ["locks", "fencelock/stamps"] {
            stored += match client.count_descendants_number(&format!("{root}/{parent}")).await {
                Err(Error::NoNode) => 0,
                count => count.unwrap(),
            };
        }
        stored
    }
}

#[async_trait]
impl Setup for ZooKeeper {
    fn faults(&self) -> Vec<&'static str> {
        match self.servers.len() {
            0 => vec![],
            1 => vec!["restart", "freeze"],
            _ => {
                vec!["restart", "freeze", "restart follower", "freeze follower", "cut off follower"]
            }
        }
    }

    /// A fault strikes the leader unless it says otherwise.
    async fn strike(&self, fault: &str) {
        let mut index = self.serving().await;
        if fault.ends_with(" follower") {
            index = (index + fastrand::usize(1..self.servers.len())) % self.servers.len();
        }
        // On either side of the tests' lease of 2 s.
        let span = Duration::from_millis(fastrand::u64(300..2800));
        match fault.trim_end_matches(" follower") {
            "restart" => {
                self.server(index).kill().await;
                self.server(index).start().await;
            }
            "freeze" => {
                self.server(index).pause().await;
                sleep(span).await;
                self.server(index).unpause().await;
            }
            "cut off" => {
                self.cut_off(index);
                sleep(span).await;
                self.heal();
            }
            _ => panic!("ZooKeeper has no fault {fault:?}"),
        }
        self.serving().await;
    }
}
