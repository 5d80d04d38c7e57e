//! One connection of a session, and the chores that go on while it lasts.

use std::future::pending;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::store::{ClaimId, Moment};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep;
use zookeeper_client::{Acl, Acls, Client, Error, EventType};

use crate::book::Book;
use crate::error::{Result, broken, lost};
use crate::heartbeat::Heartbeat;
use crate::settings::Settings;
use crate::stamps::Sweeps;
use crate::wakes::Wakes;

pub(crate) struct Connection {
    pub client: Client,
    pub server: String,
    pub settings: Arc<Settings>,
    pub wakes: Arc<Wakes>,
    pub heartbeat: Mutex<Heartbeat>,
    pub acl: Mutex<Arc<[Acl]>>,
    pub watches: mpsc::UnboundedSender<Watch>,
    pub sweeps: Sweeps,
    book: Mutex<Book>,
    tag: AtomicU64,
    is_abandoned: AtomicBool,
    abandoned: Notify,
}

/// A request to wake a name's first waiter when the node `child` leaves.
pub(crate) struct Watch {
    pub name: Arc<str>,
    pub child: Box<str>,
    pub cancelled: oneshot::Receiver<()>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connection {
    pub(crate) fn new(
        client: Client,
        server: String,
        dialling: Moment,
        settings: Arc<Settings>,
        wakes: Arc<Wakes>,
        book: Book,
    ) -> (Self, mpsc::UnboundedReceiver<Watch>) {
        let (watches, requests) = mpsc::unbounded_channel();
        let connection = Self {
            heartbeat: Mutex::new(Heartbeat::new(client.session_timeout(), dialling)),
            acl: Mutex::new(Arc::from(&*Acls::creator_all())),
            sweeps: Sweeps::default(),
            book: Mutex::new(book),
            tag: AtomicU64::new(ClaimId::random().0 as u64),
            is_abandoned: AtomicBool::new(false),
            abandoned: Notify::new(),
            client,
            server,
            settings,
            wakes,
            watches,
        };
        (connection, requests)
    }

    /// The negotiated session timeout, which is the real lease.
    pub(crate) fn lease(&self) -> Duration {
        self.client.session_timeout()
    }

    /// A number that no other node's name has.
    pub(crate) fn next_tag(&self) -> u64 {
        self.tag.fetch_add(1, SeqCst)
    }

    /// Fails once the book belongs to the next connection, so that late replies cannot change it.
    pub(crate) fn book(&self) -> Result<MutexGuard<'_, Book>> {
        let book = lock(&self.book);
        if self.is_abandoned() { Err(lost()) } else { Ok(book) }
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// Has the session go on over a new connection.
    pub(crate) fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.abandoned.notify_one();
    }

    pub(crate) fn hand_over(&self) -> Book {
        self.abandon();
        let mut book = mem::take(&mut *lock(&self.book));
        book.disconnect();
        book
    }

    /// Does the chores until one fails or the connection is abandoned.
    pub(crate) async fn tend(&self, watches: mpsc::UnboundedReceiver<Watch>) -> Result<()> {
        tokio::select! {
            () = self.abandoned.notified() => Err(lost()),
            () = self.watch_all(watches) => Err(lost()),
            result = self.beat() => result,
            result = self.expire() => result,
            result = self.sweep_when_due() => result,
        }
    }

    /// Any request is a heartbeat. This one also follows changes of the ACL.
    async fn beat(&self) -> Result<()> {
        let mut sent = Moment::now();
        loop {
            tokio::time::sleep_until((sent + self.lease() / 8).instant()).await;
            sent = Moment::now();
            match self.client.get_acl(&self.settings.layout.locks).await {
                Ok((acl, _)) => *lock(&self.acl) = self.inherit(acl),
                Err(Error::NoNode | Error::NoAuth) => {}
                Err(error) => return Err(broken(error)),
            }
            lock(&self.heartbeat).answered(sent, Moment::now());
        }
    }

    /// The heartbeat keeps all of a session's nodes, so the client itself must remove those that
    /// are no longer renewed.
    async fn expire(&self) -> Result<()> {
        loop {
            sleep(self.lease() / 8).await;
            let now = Moment::now();
            self.discard(|_, _, own| own.expires <= now).await?;
        }
    }

    /// The driver's watchers panic if they outlive it, so they all run in its task.
    async fn watch_all(&self, mut requests: mpsc::UnboundedReceiver<Watch>) {
        let mut watches = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(watch) = requests.recv() => watches.push(self.watch(watch)),
                Some(()) = watches.next() => {}
                else => return,
            }
        }
    }

    async fn watch(&self, Watch { name, child, cancelled }: Watch) {
        let path = self.settings.layout.node(&name, &child);
        let has_left = async {
            // A watch on its children fires when it is deleted, but not when it is marked.
            match self.client.list_and_watch_children(&path).await {
                Ok((_, watcher)) => watcher.changed().await.event_type == EventType::NodeDeleted,
                Err(Error::NoNode) => true,
                // A node that may not be read cannot be watched, so look again in a while.
                Err(Error::NoAuth) => {
                    sleep(self.lease() / 8).await;
                    false
                }
                Err(_) => {
                    self.abandon();
                    pending().await
                }
            }
        };
        let has_left = tokio::select! {
            biased;
            _ = cancelled => return,
            has_left = has_left => has_left,
        };
        let Ok(mut book) = self.book() else { return };
        let Some(line) = book.lines.get_mut(&name) else { return };
        let waiter = line.first_waiter().and_then(|index| line.nodes().get(index)?.own.as_ref());
        if let Some(own) = waiter {
            self.wakes.claim(own.id);
        }
        if has_left {
            book.remove(&name, &child);
        } else if let Some(node) = line.find_child(&child).and_then(|index| line.node_mut(index)) {
            node.watch = None;
        }
    }
}
