//! Creates, renews, watches and deletes the nodes of a client's claims.

mod answer;
mod apply;
mod cleanup;
mod connection;
mod refresh;
mod token_offset;
mod try_precheck;
mod wakes;
mod watch;
mod writer;

pub(crate) use self::answer::renew;
pub(crate) use self::apply::apply;
pub(crate) use self::cleanup::{delete_claims, delete_expired_claims, reconcile};
pub(crate) use self::connection::{Connection, Jobs};
pub(crate) use self::token_offset::token_offset;
pub(crate) use self::wakes::Wakes;
pub(crate) use self::watch::run_jobs;
