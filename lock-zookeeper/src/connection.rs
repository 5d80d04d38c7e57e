//! One connection of a session, and the chores that go on while it lasts.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use lock_core::store::{ClaimId, Moment, StoreError};
use tokio::sync::{SetOnce, mpsc};
use zookeeper_client::{Acl, Acls, Client};

use crate::book::Book;
use crate::error::{Result, lost};
use crate::heartbeat::Heartbeat;
use crate::settings::Settings;
use crate::view::View;
use crate::wakes::Wakes;
use crate::watch::Watch;

pub(crate) struct Connection {
    pub client: Client,
    pub server: String,
    pub settings: Arc<Settings>,
    pub wakes: Arc<Wakes>,
    pub heartbeat: Mutex<Heartbeat>,
    pub acl: Mutex<Arc<[Acl]>>,
    pub watches: mpsc::UnboundedSender<Watch>,
    /// When the stamps are next worth a sweep. It is `None` before the first.
    pub sweep_at: Mutex<Option<Moment>>,
    /// Set if the store has lost data: no claim is added before then.
    pub paused_until: OnceLock<Moment>,
    book: Mutex<Book>,
    tag: AtomicU64,
    abandoned: SetOnce<()>,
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
            sweep_at: Mutex::default(),
            paused_until: OnceLock::new(),
            book: Mutex::new(book),
            tag: AtomicU64::new(ClaimId::random().0 as u64),
            abandoned: SetOnce::new(),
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

    pub(crate) fn check_pause(&self) -> Result<()> {
        match self.paused_until.get().map(|end| end.since(Moment::now())) {
            Some(left) if !left.is_zero() => Err(StoreError::Paused(left)),
            _ => Ok(()),
        }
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
        self.abandoned.initialized()
    }

    /// Has the session go on over a new connection.
    pub(crate) fn abandon(&self) {
        let _ = self.abandoned.set(());
    }

    pub(crate) fn hand_over(&self) -> Book {
        self.abandon();
        let mut book = mem::take(&mut *lock(&self.book));
        book.views.values_mut().for_each(View::disconnect);
        book
    }

    /// Does the chores until one fails or the connection is abandoned.
    pub(crate) async fn tend(&self, watches: mpsc::UnboundedReceiver<Watch>) -> Result<()> {
        tokio::select! {
            _ = self.abandoned.wait() => Err(lost()),
            () = self.watch_all(watches) => Err(lost()),
            result = self.beat() => result,
            result = self.expire() => result,
            result = self.sweep_when_due() => result,
        }
    }
}
