//! The keeper: the background task that sends, renews and withdraws one client's claims.
//!
//! This is the path of `locks.lock("report").await`:
//!
//! 1. The caller sends the keeper a [`Message::Claim`] through its [`KeeperHandle`], and awaits the reply.
//! 2. [`driver`] receives it on the I/O thread, and hands it to [`state`], which makes a
//!    [`record`] of the claim and queues a join in [`batches`].
//! 3. [`requests`] builds the next batch, and the driver calls the backend's `apply` with it.
//! 4. [`answers`] reads the result. If the claim is held, the caller gets its grant. If it must
//!    wait, it is checked again when the backend's `changed` returns a wake-up for it, or when
//!    [`timing`] says so.
//! 5. From then on [`renewals`] keeps its lease alive, until the caller's guard sends a
//!    [`Message::Withdraw`], which goes to the store in the same way. If the next in the queue is a
//!    claim of this client, [`hand_off`] grants it at once.
//!
//! Only the driver does I/O. The rest is a state machine, which gets the time from the driver. A
//! [`Grant`](crate::grant::Grant) reads the clock itself, so that it expires even if the keeper is stuck.

mod alarms;
mod answers;
mod batches;
mod driver;
mod hand_off;
mod handle;
mod message;
mod observations;
mod outage_log;
mod record;
mod renewals;
mod requests;
mod state;
mod sweeps;
#[cfg(test)]
mod tests;
mod timing;

pub(crate) use self::handle::KeeperHandle;
pub(crate) use self::message::{Caller, Confirmation, Message, Outcome, WaitPolicy};
pub(crate) use self::timing::{BRIEF_RETRY, TIMEOUT_GRACE, back_off};
