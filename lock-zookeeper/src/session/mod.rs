//! A client's one session, which a background task keeps connected.

mod dialer;
mod driver;
mod heartbeat;
mod login;
mod task;

use std::future::pending;
use std::sync::Arc;
use std::{mem, panic};

use lock_core::store::{StoreError, Wake, login_step};
use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::task::JoinSet;

use self::task::{SessionTask, Status};
use crate::claims::{Connection, Wakes};
use crate::error::Result;
use crate::settings::Settings;

/// The handle to the session's task. The task starts on first use, and stops when this is dropped.
pub(crate) struct Session {
    status: watch::Receiver<Status>,
    wakes: Arc<Wakes>,
    closing: Arc<SetOnce<()>>,
    unstarted: Mutex<Option<SessionTask>>,
    running: Mutex<JoinSet<()>>,
}

impl Session {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        let (sender, status) = watch::channel(None);
        let (wakes, closing, running) = Default::default();
        let unstarted = Mutex::new(Some(SessionTask::new(settings, Arc::clone(&wakes), sender)));
        Self { status, wakes, closing, unstarted, running }
    }

    pub(crate) fn current_connection(&self) -> Option<Arc<Connection>> {
        let status = self.status.borrow();
        status.as_ref()?.as_ref().ok().filter(|connection| !connection.is_abandoned()).cloned()
    }

    /// The connection that is up, or else the result of the next attempt to open one.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>> {
        let mut status = self.status.clone();
        status.mark_unchanged();
        if let Some(connection) = self.current_connection() {
            return Ok(connection);
        }
        if let Some(task) = self.unstarted.lock().take() {
            self.running.lock().spawn(task.run(self.closing.clone()));
        }
        // A login has two steps: the server gives a session, and the task prepares it for use.
        if login_step(status.changed()).await?.is_ok()
            && let Ok(status) = login_step(status.wait_for(Option::is_some)).await?
            && let Some(result) = &*status
        {
            return result.clone();
        }
        self.join_task().await;
        Err(StoreError::Unavailable("the client is closed".into()))
    }

    pub(crate) async fn next_wake(&self) -> Wake {
        let task_ended = async {
            let mut status = self.status.clone();
            while status.changed().await.is_ok() {}
            self.join_task().await;
            pending().await
        };
        tokio::select! {
            biased;
            wake = self.wakes.next() => wake,
            never = task_ended => never,
        }
    }

    pub(crate) async fn close(&self) {
        let _ = self.closing.set(());
        self.join_task().await;
    }

    /// Waits for the task to end, and passes on its panic if it had one.
    async fn join_task(&self) {
        let mut running = mem::take(&mut *self.running.lock());
        if let Some(Err(error)) = running.join_next().await
            && let Ok(payload) = error.try_into_panic()
        {
            panic::resume_unwind(payload);
        }
    }
}
