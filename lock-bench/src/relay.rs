//! Stands before one server, delays the requests to it, and counts the round trips.
//!
//! It runs on threads, since tokio's timer rounds a wait of one millisecond up to about two.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fencelock::Config;

use crate::figures::median;

pub(crate) struct Relay {
    /// The server's URL, with the relay as its host.
    pub url: String,
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    round_trips: AtomicU32,
    is_dropped: AtomicBool,
}

impl Relay {
    pub(crate) fn start(url: &str, delay: Duration) -> Result<Self> {
        let server =
            only_server(url).context("a relay needs the URL of a single server, with its port")?;
        ensure!(url.contains(&server), "a relay needs the URL's host in lower case");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, state) = (listener.local_addr()?, Arc::<State>::default());
        let url = url.replacen(&server, &address.to_string(), 1);
        let relay = Self { url, address, state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !state.is_dropped.load(SeqCst)) {
                let (server, state) = (server.clone(), state.clone());
                thread::spawn(move || {
                    serve(&client?, &TcpStream::connect(server)?, delay, &state.round_trips)
                });
            }
        });
        Ok(relay)
    }

    /// Whether there is one server to stand before. A file has none.
    pub(crate) fn fits(url: &str) -> bool {
        only_server(url).is_some()
    }

    /// Requests that were sent without waiting for a reply in between count as one.
    pub(crate) fn round_trips(&self) -> u32 {
        self.state.round_trips.load(SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        // This wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn only_server(url: &str) -> Option<String> {
    let config: Config = url.parse().ok()?;
    let [host] = config.hosts() else { return None };
    (host.port.is_some() && !config.scheme().contains('+')).then(|| host.to_string())
}

fn serve(
    mut client: &TcpStream,
    mut server: &TcpStream,
    delay: Duration,
    round_trips: &AtomicU32,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (has_asked, (queue, requests)) = (&AtomicBool::new(false), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(move || {
            read_each(client, |bytes| {
                has_asked.store(true, SeqCst);
                queue.send((Instant::now() + delay, bytes.to_vec())).is_ok()
            });
        });
        scope.spawn(move || {
            read_each(server, |bytes| {
                round_trips.fetch_add(has_asked.swap(false, SeqCst).into(), SeqCst);
                client.write_all(bytes).is_ok()
            });
            client.shutdown(Shutdown::Both)
        });
        let sent = requests.into_iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            server.write_all(&bytes)
        });
        sent.and(server.shutdown(Shutdown::Both))
    })
}

/// Reads until the stream ends, or `take` refuses.
fn read_each(mut stream: &TcpStream, mut take: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && buffer.get(..length).is_some_and(&mut take)
    {}
}

/// The milliseconds by which a relay with this delay really lengthens the trip to an echo.
pub(crate) fn added_delay(delay: Duration) -> Result<f64> {
    let echo = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let direct = echo.local_addr()?;
    thread::spawn(move || {
        for stream in echo.incoming().take(2).flatten() {
            read_each(&stream, |bytes| (&stream).write_all(bytes).is_ok());
        }
    });
    let trip = |address: SocketAddr| {
        let mut stream = TcpStream::connect(address)?;
        let time = |_| {
            let start = Instant::now();
            stream.write_all(&[0]).and_then(|()| stream.read_exact(&mut [0]))?;
            Ok(1e3 * start.elapsed().as_secs_f64())
        };
        anyhow::Ok(median(&(0..100).map(time).collect::<Result<Vec<_>>>()?))
    };
    let relay = Relay::start(&format!("echo://{direct}"), delay)?;
    Ok(trip(relay.address)? - trip(direct)?)
}
