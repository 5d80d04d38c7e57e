//! What a client knows of the queues in which it has claims. Nothing here does I/O.

mod owned_nodes;
mod session_quota;
mod view;

pub(crate) use self::owned_nodes::OwnedNodes;
pub(crate) use self::session_quota::{MAX_CLAIMS, QuotaPermit, SessionQuota};
pub(crate) use self::view::{Node, OwnClaim, QueueView, Reported, slots_mismatch};
