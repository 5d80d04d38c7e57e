//! The proxy does to connections what the fault tests rely on.
#![cfg(feature = "servers")]

use std::io::ErrorKind::{self, ConnectionReset, TimedOut};
use std::time::{Duration, Instant};

use lock_tests::servers::{Break, PATIENCE, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const A_WHILE: Duration = Duration::from_millis(100);

struct Link {
    client: TcpStream,
    server: TcpStream,
}

async fn proxy() -> (Proxy, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (Proxy::start(listener.local_addr().unwrap().port()).await, listener)
}

async fn link(proxy: &Proxy, listener: &TcpListener) -> Link {
    let client = TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap();
    Link { client, server: listener.accept().await.unwrap().0 }
}

async fn read(stream: &mut TcpStream, patience: Duration) -> Result<u8, ErrorKind> {
    timeout(patience, stream.read_u8()).await.map_err(|_| TimedOut)?.map_err(|error| error.kind())
}

impl Link {
    /// What the client reads after a request has arrived and been answered with 2.
    async fn ask(&mut self, patience: Duration) -> Result<u8, ErrorKind> {
        self.client.write_u8(1).await.unwrap();
        assert_eq!(read(&mut self.server, PATIENCE).await, Ok(1));
        self.server.write_u8(2).await.unwrap();
        read(&mut self.client, patience).await
    }
}

#[tokio::test]
async fn hang_delivers_on_healing() {
    let (proxy, listener) = proxy().await;
    let mut link = link(&proxy, &listener).await;
    proxy.hang();
    link.client.write_u8(7).await.unwrap();
    assert_eq!(read(&mut link.server, A_WHILE).await, Err(TimedOut));
    proxy.heal();
    assert_eq!(read(&mut link.server, PATIENCE).await, Ok(7));
}

#[tokio::test]
async fn black_hole_hides_even_a_close_and_spares_new_connections() {
    let (proxy, listener) = proxy().await;
    let mut old = link(&proxy, &listener).await;
    proxy.break_connections(Break::BlackHole);
    drop(old.client);
    assert_eq!(read(&mut old.server, A_WHILE).await, Err(TimedOut));
    assert_eq!(link(&proxy, &listener).await.ask(PATIENCE).await, Ok(2));
    assert_eq!(proxy.accepted(), 2);
}

#[tokio::test]
async fn refusal_resets_old_and_new_connections_until_healed() {
    let (proxy, listener) = proxy().await;
    let mut old = link(&proxy, &listener).await;
    proxy.refuse();
    assert_eq!(read(&mut old.client, PATIENCE).await, Err(ConnectionReset));
    let new = async { TcpStream::connect(("127.0.0.1", proxy.port())).await?.read_u8().await };
    assert_eq!(new.await.unwrap_err().kind(), ConnectionReset);
    proxy.heal();
    assert_eq!(link(&proxy, &listener).await.ask(PATIENCE).await, Ok(2));
}

#[tokio::test]
async fn only_the_chosen_reply_is_lost() {
    let (proxy, listener) = proxy().await;
    let mut first = link(&proxy, &listener).await;
    proxy.lose_reply(1, Break::Reset);
    assert_eq!(first.ask(PATIENCE).await, Ok(2));
    assert!(proxy.awaits_reply());
    assert_eq!(first.ask(PATIENCE).await, Err(ConnectionReset));
    assert!(!proxy.awaits_reply());
    assert_eq!(link(&proxy, &listener).await.ask(PATIENCE).await, Ok(2));
}

#[tokio::test]
async fn delay_applies_both_ways_at_the_new_target() {
    let ((proxy, _old), (_, listener)) = (proxy().await, proxy().await);
    proxy.point_at(listener.local_addr().unwrap().port());
    proxy.delay(A_WHILE);
    let start = Instant::now();
    assert_eq!(link(&proxy, &listener).await.ask(PATIENCE).await, Ok(2));
    assert!(start.elapsed() >= 2 * A_WHILE);
}

#[tokio::test]
async fn delay_does_not_limit_throughput() {
    // At one read of 64 KiB for each delay, this would take longer than the test waits.
    const SIZE: usize = 8 << 20;
    let (proxy, listener) = proxy().await;
    proxy.delay(Duration::from_secs(1));
    let Link { mut client, mut server } = link(&proxy, &listener).await;
    let (sent, mut received) = (vec![7; SIZE], vec![0; SIZE]);
    let both =
        async { tokio::try_join!(client.write_all(&sent), server.read_exact(&mut received)) };
    timeout(PATIENCE, both).await.unwrap().unwrap();
    assert!(sent == received);
}
