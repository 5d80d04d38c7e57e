//! A TCP proxy that breaks connections in the ways that networks do.

use std::future::pending;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::free_port;

/// How many reads one direction of a connection holds before the sender has to wait.
const PIECES_IN_TRANSIT: usize = 4096;

/// How a connection breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// Both ends get a reset.
    Reset,
    /// Nothing more arrives at either end, not even the other's close.
    BlackHole,
}

#[derive(Default)]
struct Rules {
    target: u16,
    hang: bool,
    refuse: bool,
    delay: Duration,
    /// A connection meets the first break that is added after it opened.
    breaks: Vec<Break>,
    /// How many replies pass before one is lost, and what then becomes of its connection.
    lose_reply: Option<(usize, Break)>,
}

#[derive(Default)]
struct State {
    rules: watch::Sender<Rules>,
    accepted: AtomicUsize,
}

/// Stands between clients and a port on 127.0.0.1, until it is dropped.
pub struct Proxy {
    port: u16,
    state: Arc<State>,
    listener: JoinHandle<()>,
}

impl Proxy {
    /// A healthy proxy for the server at `target`. It runs on the caller's runtime.
    pub async fn start(target: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.expect("a free port");
        let state = Arc::<State>::default();
        state.rules.send_modify(|rules| rules.target = target);
        Self { port, listener: tokio::spawn(listen(listener, Arc::clone(&state))), state }
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections clients have opened so far.
    pub fn accepted(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }

    /// Sends new connections to another server. Open ones stay where they are.
    pub fn point_at(&self, target: u16) {
        self.state.rules.send_modify(|rules| rules.target = target);
    }

    /// Breaks the connections that are open. New ones work.
    pub fn break_connections(&self, how: Break) {
        self.state.rules.send_modify(|rules| rules.breaks.push(how));
    }

    /// Holds back all traffic, on open and new connections, and delivers it on [`Self::heal`].
    pub fn hang(&self) {
        self.state.rules.send_modify(|rules| rules.hang = true);
    }

    /// Resets open connections, and new ones until [`Self::heal`].
    pub fn refuse(&self) {
        self.state.rules.send_modify(|rules| rules.refuse = true);
        self.break_connections(Break::Reset);
    }

    /// Delays traffic by this much in each direction, as a long link does, until [`Self::heal`].
    pub fn delay(&self, delay: Duration) {
        self.state.rules.send_modify(|rules| rules.delay = delay);
    }

    /// Lets `skip` replies pass, loses the next, and breaks its connection.
    ///
    /// A reply is whatever one read from the server gives.
    pub fn lose_reply(&self, skip: usize, then: Break) {
        self.state.rules.send_modify(|rules| rules.lose_reply = Some((skip, then)));
    }

    /// Whether the reply that [`Self::lose_reply`] is to lose has yet to come.
    pub fn awaits_reply(&self) -> bool {
        self.state.rules.borrow().lose_reply.is_some()
    }

    /// Ends every fault. Connections that broke stay broken.
    pub fn heal(&self) {
        self.state.rules.send_modify(|rules| {
            let breaks = std::mem::take(&mut rules.breaks);
            *rules = Rules { target: rules.target, breaks, ..Rules::default() };
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn listen(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.expect("a connection");
        state.accepted.fetch_add(1, SeqCst);
        connections.spawn(serve(client, Arc::clone(&state)));
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(mut client: TcpStream, state: Arc<State>) -> std::io::Result<()> {
    let mut rules = state.rules.subscribe();
    let (target, refuse, opened) = {
        let rules = rules.borrow();
        (rules.target, rules.refuse, rules.breaks.len())
    };
    if refuse {
        return client.set_zero_linger();
    }
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;

    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let broken = tokio::select! {
        biased;
        Ok(rules) = rules.wait_for(|rules| rules.breaks.len() > opened) => Some(rules.breaks[opened]),
        broken = state.carry(from_client, to_server, false) => broken,
        broken = state.carry(from_server, to_client, true) => broken,
    };
    match broken {
        None => Ok(()),
        Some(Break::Reset) => client.set_zero_linger().and(server.set_zero_linger()),
        Some(Break::BlackHole) => pending().await,
    }
}

impl State {
    /// Carries one direction until it closes, or until a lost reply breaks the connection.
    async fn carry(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        replies: bool,
    ) -> Option<Break> {
        // Reading goes on while earlier pieces are delayed, so a delay does not limit throughput.
        let (sent, mut in_transit) = mpsc::channel(PIECES_IN_TRANSIT);
        let read = async {
            let mut buffer = vec![0; 64 * 1024];
            loop {
                let length = from.read(&mut buffer).await.unwrap_or(0);
                let delay = self.rules.borrow().delay;
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                let _ = sent.send((due, buffer[..length].to_vec())).await;
                if length == 0 {
                    return pending().await;
                }
            }
        };
        let deliver = async {
            let mut rules = self.rules.subscribe();
            loop {
                let (due, piece) = in_transit.recv().await?;
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                rules.wait_for(|rules| !rules.hang).await.ok()?;
                if piece.is_empty() {
                    return None;
                }
                if replies && let Some(broken) = self.count_reply() {
                    return Some(broken);
                }
                to.write_all(&piece).await.ok()?;
            }
        };
        tokio::select! {
            biased;
            never = read => never,
            broken = deliver => broken,
        }
    }

    fn count_reply(&self) -> Option<Break> {
        let mut broken = None;
        self.rules.send_if_modified(|rules| {
            match rules.lose_reply.take() {
                Some((0, then)) => broken = Some(then),
                other => rules.lose_reply = other.map(|(skip, then)| (skip - 1, then)),
            }
            false
        });
        broken
    }
}
