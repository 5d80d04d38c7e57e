//! What is known of a server that may have lost data.
//!
//! `lua/recovery.lua` examines the server and gives a verdict. Each batch carries that verdict, and
//! is refused whole if the server is no longer the one that was examined.

use std::sync::Arc;
use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use parking_lot::Mutex;

use crate::client::Client;
use crate::error::code;
use crate::keys::Slot;
use crate::node::{Lane, Node};
use crate::script::{Delivery, RECOVERY};

pub(crate) struct Verdict {
    /// The server's replication id, which a restart or a promotion changes. Empty if relaxed.
    pub history: String,
    pub marker: String,
    /// When grants resume, in milliseconds on the store's clock.
    pub resume: u64,
    /// Why the server must not be given new claims at all.
    pub unfit: Option<StoreError>,
    pub may_publish: bool,
    pub given: Moment,
    /// The slot of the marker.
    home: Slot,
    pause: Duration,
}

impl Verdict {
    /// Whether the server takes new claims now.
    pub(crate) fn admission(&self) -> Result<(), StoreError> {
        let pause = (self.given + self.pause).since(Moment::now());
        match &self.unfit {
            Some(error) => Err(error.clone()),
            None if pause.is_zero() => Ok(()),
            None => Err(StoreError::Paused(pause)),
        }
    }
}

/// A node's latest verdict.
#[derive(Default)]
pub(crate) struct Verdicts(Mutex<Option<Arc<Verdict>>>);

impl Client {
    /// The node's verdict. It is renewed once a lease, since settings and rights can change too.
    pub(crate) async fn verdict(
        &self,
        node: &Node,
        lane: Lane,
    ) -> Result<Arc<Verdict>, StoreError> {
        let latest = node.verdicts.0.lock().clone();
        let lease = self.settings.config.lease();
        match latest.filter(|verdict| Moment::now() < verdict.given + lease) {
            Some(verdict) => Ok(verdict),
            None => Box::pin(self.examine(node, lane)).await,
        }
    }

    pub(crate) async fn examine(
        &self,
        node: &Node,
        lane: Lane,
    ) -> Result<Arc<Verdict>, StoreError> {
        let latest = node.verdicts.0.lock().clone();
        let overlap = self.topology.overlap(node, lane).await?;
        let mut homes = self.topology.homes(node).into_iter();
        let mut home = homes.next().unwrap_or_default();
        let mut delivery = Delivery { text: false, memory_full: true };
        let reply = loop {
            let known = latest.as_ref().filter(|verdict| verdict.home == home);
            let mut command = RECOVERY.command(delivery);
            command.arg(1).arg(self.keys.marker(home)).arg(self.settings.is_strict());
            command.arg(self.keys.lock("")).arg(self.keys.channel(&self.id));
            command.arg(known.map_or("", |verdict| &verdict.marker)).arg(millis(overlap));
            let reply = node.request(lane, command).await?;
            match code(&reply) {
                Some("NOSCRIPT") if !delivery.text => delivery.text = true,
                Some("ASK" | "MOVED") if homes.len() > 0 => home = homes.next().unwrap_or(home),
                _ => break reply,
            }
        };
        let (history, marker, doubt, now, policy, may_publish): (_, _, u64, u64, String, _) =
            self.read(reply)?;
        let resume = doubt.saturating_add(millis(self.settings.config.max_lease()));
        let pause = Duration::from_millis(resume.saturating_sub(now));
        if !pause.is_zero() && latest.is_none_or(|latest| latest.resume != resume) {
            tracing::info!(server = %node.address, ?pause, "it was started, promoted or flushed");
        }
        let unfit = (!policy.is_empty()).then(|| evicting(&policy));
        let given = Moment::now();
        let verdict = Verdict { history, marker, resume, unfit, may_publish, home, pause, given };
        Ok(node.verdicts.0.lock().insert(Arc::new(verdict)).clone())
    }
}

fn evicting(policy: &str) -> StoreError {
    StoreError::Unfit(format!(
        "with maxmemory-policy {policy}, Redis deletes held locks when its memory is full; \
         set maxmemory-policy to noeviction, or accept a second holder with safety=relaxed"
    ))
}

/// Whole milliseconds, cut to a century so that no sum in Redis overflows.
pub(crate) fn millis(span: Duration) -> u64 {
    span.min(Duration::from_secs(100 * 365 * 24 * 3600)).as_millis() as u64
}
