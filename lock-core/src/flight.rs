//! What the callers of `single_flight` in one process share.

use tokio::sync::{Mutex, watch};

use crate::Error;

/// The callers of one client that have missed one name in their cache.
#[derive(Default)]
pub(crate) struct Flight {
    /// The caller that holds this talks to the store for all of them.
    pub leader: Mutex<()>,
    /// It is set once the value is in the cache, or the store has failed.
    pub outcome: watch::Sender<Option<Result<(), Error>>>,
}
