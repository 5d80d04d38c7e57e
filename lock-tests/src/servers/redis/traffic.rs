//! An application that uses a server as its cache, and so keeps the server's memory full.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::task::JoinHandle;
use tokio::time::interval;

use super::Server;

/// How many entries are written at a time.
const BURST: u32 = 20;

/// It writes entries with a TTL, and reads each up to three times, until it is dropped.
pub struct Traffic(JoinHandle<()>);

impl Traffic {
    /// Fills the server with entries of `size` bytes, and then replaces them all once in each `turnover`.
    pub async fn start(server: &Server, size: usize, turnover: Duration) -> Self {
        let (mut connection, value) = (server.admin().await.unwrap(), vec![b'x'; size]);
        while server.info("evicted_keys").await.as_deref() == Some("0") {
            for _ in 0..50 {
                write(&mut connection, &value).await;
            }
        }
        let entries: u32 = server.get("DBSIZE").await;
        let mut beat = interval(turnover * BURST / entries);
        Self(tokio::spawn(async move {
            loop {
                beat.tick().await;
                write(&mut connection, &value).await;
            }
        }))
    }
}

async fn write(connection: &mut MultiplexedConnection, value: &[u8]) {
    let mut pipeline = redis::pipe();
    for _ in 0..BURST {
        let key = format!("cache:{}", fastrand::u64(..));
        pipeline.cmd("SET").arg(&key).arg(value).arg("EX").arg(3600);
        (0..fastrand::u8(..4)).for_each(|_| _ = pipeline.cmd("STRLEN").arg(&key));
    }
    // A cache goes on after a write that was refused.
    let _ = pipeline.exec_async(connection).await;
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.0.abort();
    }
}
