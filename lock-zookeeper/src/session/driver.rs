//! Opens one connection with the driver, zookeeper-client.
//!
//! Left alone, the driver reconnects by itself: with the first password, after pauses that double
//! without bound, and sending the requests that were queued meanwhile. So this module catches the
//! driver's task as it is spawned, and the session drops that task when its connection breaks.
//! The session lives on in the server, and the next connection resumes it.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::process;
use std::sync::OnceLock;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_core::store::StoreError;
use spawns_core::{Spawn, Task};
use zookeeper_client::{Client, Connector, Error};

use crate::error::Result;

/// Does a client's I/O while it is polled. If the driver panics, the task just ends.
pub(super) type DriverTask = BoxFuture<'static, ()>;

#[derive(Default)]
struct TaskCatcher(Cell<Option<Task>>);

impl Spawn for TaskCatcher {
    fn spawn(&self, task: Task) {
        self.0.set(Some(task));
    }
}

pub(super) async fn connect(with: Connector, address: &str) -> Result<(Client, DriverTask), Error> {
    let mut connecting = pin!(with.connect(address));
    let mut task = None;
    let client = poll_fn(|context| {
        let catcher = TaskCatcher::default();
        let _scope = spawns_core::enter(&catcher);
        let poll = connecting.as_mut().poll(context);
        // The driver spawns its task in the poll that returns the client.
        task = catcher.0.take();
        poll
    })
    .await?;
    let task = Box::into_pin(task.ok_or(Error::ConnectionLoss)?.future);
    Ok((client, AssertUnwindSafe(task).catch_unwind().map(drop).boxed()))
}

/// Fails in a process that was forked after the driver's first use.
///
/// The driver's sockets and timers depend on one thread for the whole process, that of async-io.
/// A forked child lacks the thread and cannot start it again, so the driver would hang there.
pub(super) fn check_not_forked() -> Result<()> {
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    if *FIRST_USER.get_or_init(process::id) == process::id() {
        return Ok(());
    }
    Err(StoreError::Unfit(
        "the ZooKeeper driver cannot work after a fork of a process that has used it; fork before the first connection, or exec".into(),
    ))
}
