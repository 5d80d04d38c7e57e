//! One connection of a session, and the chores that go on while it lasts.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use lock_core::store::{ClaimId, Moment, StoreError};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep_until;
use zookeeper_client::{Acl, Acls, Client, Error};

use crate::book::Book;
use crate::error::{Result, broken, lost};
use crate::heartbeat::Heartbeat;
use crate::settings::Settings;
use crate::stamps::Sweeps;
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
    pub sweeps: Sweeps,
    /// Set if the store has lost data: no claim is added before then.
    pub paused_until: OnceLock<Moment>,
    book: Mutex<Book>,
    tag: AtomicU64,
    is_abandoned: AtomicBool,
    abandoned: Notify,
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
            paused_until: OnceLock::new(),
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

    pub(crate) fn check_pause(&self) -> Result<()> {
        match self.paused_until.get().map(|end| end.since(Moment::now())) {
            Some(left) if !left.is_zero() => Err(StoreError::Recovering(left)),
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

    /// Notes that the server has answered a request that left at `sent`.
    pub(crate) fn answered(&self, sent: Moment) {
        lock(&self.heartbeat).answered(sent, Moment::now());
    }

    /// Keeps up the heartbeat when there are no other requests, and follows changes of the ACL.
    ///
    /// The time between beats is lost to every lease, and so to the outage that a holder survives.
    async fn beat(&self) -> Result<()> {
        loop {
            let sent = Moment::now();
            let answer = tokio::select! {
                biased;
                answer = self.client.get_acl(&self.settings.layout.locks) => answer,
                error = self.silence(sent) => return Err(error),
            };
            match answer {
                Ok((acl, _)) => self.follow(acl),
                Err(Error::NoNode | Error::NoAuth) => {}
                Err(error) => return Err(broken(error)),
            }
            self.answered(sent);
            sleep_until((sent + self.lease() / 16).instant()).await;
        }
    }

    /// Resolves once the server, asked at `sent`, has been silent for as long as a holder can spare.
    /// A busy one is still answering earlier requests.
    async fn silence(&self, sent: Moment) -> StoreError {
        let patience = self.settings.config.request_timeout().min(self.lease() / 4);
        loop {
            // A pause of this process before it asked is not the server's silence.
            let end = lock(&self.heartbeat).heard.max(sent - patience / 4) + patience;
            if end <= Moment::now() {
                return StoreError::Unavailable(format!("{} went silent", self.server));
            }
            sleep_until(end.instant()).await;
        }
    }
}
