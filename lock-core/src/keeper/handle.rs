//! The callers' end of a keeper.

use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::driver::Driver;
use super::message::Message;
use crate::held::PerName;
use crate::runtime::Runtime;
use crate::{DistributedLock, Error};

/// The client and each of its claims share one. When the last lets go, the keeper closes the store.
#[derive(Debug)]
pub(crate) struct KeeperHandle {
    pub runtime: Runtime,
    inbox: UnboundedSender<Message>,
    panic: Arc<OnceLock<Error>>,
}

impl KeeperHandle {
    /// Starts a keeper. See [`Driver::spawn`] for `can_move`.
    pub(crate) fn start(store: Arc<dyn DistributedLock>, runtime: Runtime, can_move: bool) -> Self {
        let ((inbox, messages), panic) = (unbounded_channel(), Arc::new(OnceLock::new()));
        Driver::new(store, runtime, messages, panic.clone()).spawn(can_move);
        Self { runtime, inbox, panic }
    }

    /// Never blocks, and works on any thread.
    ///
    /// If the keeper is gone, a reply in the message is dropped. [`failure`](Self::failure) says why.
    pub(crate) fn send(&self, message: Message) {
        if !self.runtime.is_inherited() {
            let _ = self.inbox.send(message);
        }
    }

    /// Like [`send`](Self::send), and the messages arrive at once.
    pub(crate) fn send_together(&self, mut messages: PerName<Message>) {
        match messages.len() {
            ..=1 => messages.pop().into_iter().for_each(|only| self.send(only)),
            _ => self.send(Message::Together(messages.into_vec())),
        }
    }

    /// Why the keeper is gone, unless it is running or was closed.
    pub(crate) fn failure(&self) -> Option<Error> {
        if self.runtime.is_inherited() { Some(Error::Forked) } else { self.panic.get().cloned() }
    }

    /// The error for a message that got no reply.
    pub(crate) fn no_reply(&self) -> Error {
        self.failure().unwrap_or(Error::Closed)
    }
}

impl Drop for KeeperHandle {
    /// The last sender wakes the keeper's task. In a forked child that would use the parent's
    /// runtime, whose locks may be held for good, so there one sender is leaked.
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            std::mem::forget(self.inbox.clone());
        }
    }
}
