//! Proves that the ledger of a Cluster slot is complete.
//!
//! A script can use the keys of only one slot, so each slot has a ledger of its own. The epoch
//! record is kept once for each node, in a hash that also lists when each slot's ledger was
//! created, and has a digest of the node's slots.
//!
//! A slot's ledger names the node's epoch for which it is open. If it names another, or is new, the
//! batch script answers `CLOSED`. The client then checks the server, which compares the ledger's
//! creation with the list, and opens the slot:
//!
//! | the slot | what happens |
//! |---|---|
//! | is not in the list | This is its first use, and there is no pause |
//! | is listed with another creation | Its ledger was deleted, so the slot pauses |
//! | came from another node a moment ago | The digest has changed. The other node may have lost a grant, so the slot pauses |
//!
//! A node keeps one pause for the last two events, which holds for every slot that is opened during it.

use redis::{Cmd, Value};

use crate::keys::{Keys, Slot};
use crate::script::SLOT_OPEN;
use crate::server_check::ServerCheck;

/// A slot whose ledger is not open for the epoch that the client knows.
pub(crate) struct ClosedSlot {
    pub slot: Slot,
    /// The ledger's field `epoch`, which `lua/slot_check.lua` describes.
    state: String,
}

impl ClosedSlot {
    /// Reads a `CLOSED` reply.
    pub(crate) fn new(slot: Slot, reply: &Value) -> Self {
        let state = if let Value::ServerError(error) = reply { error.details() } else { None };
        Self { slot, state: state.unwrap_or_default().into() }
    }

    pub(crate) fn created(&self) -> &str {
        self.state.split(' ').next().unwrap_or_default()
    }

    /// The command that opens it, after a check that has taken note of it.
    pub(crate) fn open(&self, keys: &Keys, check: &ServerCheck) -> Cmd {
        let opened =
            format!("{} {} {}", self.created(), check.slots_paused_until, check.known_epoch);
        let mut command = SLOT_OPEN.by_text();
        command.arg(1).arg(keys.ledger(self.slot)).arg(&self.state).arg(opened);
        command
    }
}
