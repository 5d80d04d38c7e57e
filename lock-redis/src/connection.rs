//! One connection, which carries all of a client's requests to a server and brings its wake-ups.
//!
//! Renewals share it, so they go on working while the server accepts no new connection.

use std::sync::Arc;

use lock_core::store::{Moment, StoreError, Wake, restart_time_limit};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Msg, Pipeline, PushInfo, PushKind, Value};
use tokio::sync::mpsc::UnboundedSender;

use crate::error::{code, explain, unexpected_reply};
use crate::login;
use crate::settings::{Address, Settings};

/// A message on the client's channel is a run of claim ids, each of this length.
const ID_DIGITS: usize = 32;

#[derive(Clone)]
pub(crate) struct Connection {
    driver: MultiplexedConnection,
    status: Arc<Mutex<Status>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    pub health: Health,
    /// Whether the server has confirmed the subscription to this client's channel.
    pub is_subscribed: bool,
    /// When a Cluster node last showed that the client's slot map is out of date.
    pub redirected: Option<Moment>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Health {
    #[default]
    Working,
    /// A request ran out of time, and no reply has come since.
    Unresponsive,
    /// The connection is closed, or leads to a server that is of no use.
    Broken,
}

/// What is at the other end of a connection.
#[derive(Clone)]
pub(crate) enum Role {
    /// A server that stores locks. Its wake-ups go to this sender.
    Server(UnboundedSender<Wake>),
    Sentinel,
}

impl Connection {
    pub(crate) async fn open(
        settings: &Settings,
        address: &Address,
        role: &Role,
    ) -> Result<Self, StoreError> {
        let status = Arc::<Mutex<Status>>::default();
        let driver = match role.clone() {
            Role::Sentinel => login::to_sentinel(settings, address).await?,
            Role::Server(wakes) => {
                let status = status.clone();
                let on_push = move |push| {
                    read_push(push, &mut status.lock()).map_or(Ok(()), |wake| wakes.send(wake))
                };
                login::to_server(settings, address, on_push).await?
            }
        };
        Ok(Self { driver, status })
    }

    pub(crate) fn status(&self) -> Status {
        *self.status.lock()
    }

    /// Has the client ask for a new slot map before it next uses this node.
    pub(crate) fn note_outdated_map(&self) {
        self.status.lock().redirected = Some(Moment::now());
    }

    /// Makes one round trip, with a reply for each command. It never retries.
    pub(crate) async fn send(&self, pipeline: &Pipeline) -> Result<Vec<Value>, StoreError> {
        let unanswered = UnansweredRequest(&self.status);
        let replies = self.driver.clone().send_packed_commands(pipeline, 0, pipeline.len()).await;
        std::mem::forget(unanswered);
        // A call can take several round trips, as when the server lacks a script or has restarted.
        restart_time_limit();

        let mut status = self.status.lock();
        if status.health != Health::Broken {
            status.health = if replies.is_ok() { Health::Working } else { Health::Broken };
        }
        for code in replies.iter().flatten().filter_map(code) {
            match code {
                // A new connection may lead to the new primary, or read the new password.
                "READONLY" | "MASTERDOWN" | "NOAUTH" => status.health = Health::Broken,
                "MOVED" | "CLUSTERDOWN" => status.redirected = Some(Moment::now()),
                _ => {}
            }
        }
        replies.map_err(explain)
    }

    /// Sends one command. The reply may be an error.
    pub(crate) async fn request(&self, command: Cmd) -> Result<Value, StoreError> {
        self.send(redis::pipe().add_command(command)).await?.pop().ok_or_else(unexpected_reply)
    }
}

/// Marks the connection if a request is dropped, which lock-core does only at its time limit.
struct UnansweredRequest<'a>(&'a Mutex<Status>);

impl Drop for UnansweredRequest<'_> {
    fn drop(&mut self) {
        let mut status = self.0.lock();
        if status.health == Health::Working {
            status.health = Health::Unresponsive;
        }
    }
}

fn read_push(push: PushInfo, status: &mut Status) -> Option<Wake> {
    if push.kind == PushKind::Disconnection {
        (status.health, status.is_subscribed) = (Health::Broken, false);
        // Checking the claims makes the client connect again, and so subscribe again.
        return Some(Wake::All);
    }
    status.is_subscribed |= push.kind == PushKind::Subscribe;
    let message = Msg::from_push_info(push)?;
    let ids = message.get_payload_bytes().chunks(ID_DIGITS);
    Some(Wake::Claims(ids.filter_map(|id| str::from_utf8(id).ok()?.parse().ok()).collect()))
}
