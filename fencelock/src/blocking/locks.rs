//! The blocking client.

use std::sync::Arc;
use std::time::Duration;

use super::Request;
use super::closing::ClosesOnDrop;
use super::wait::wait;
use crate::{
    ActiveCooldown, Config, DistributedLock, Entry, Error, Finding, Health, Queue, Token, Try,
};

/// Blocking [`Locks`](crate::Locks).
///
/// When its last clone and guard are dropped it closes, so that the end of `main` leaves no claim.
#[derive(Clone, Debug)]
pub struct Locks(Arc<ClosesOnDrop>);

/// Blocking [`Owner`](crate::Owner).
#[derive(Clone, Debug)]
pub struct Owner {
    owner: crate::Owner,
    locks: Locks,
}

impl Locks {
    /// A client of any backend.
    pub fn new(store: impl DistributedLock) -> Result<Self, Error> {
        Self::wrap(crate::Locks::new(store))
    }

    pub(super) fn wrap(locks: crate::Locks) -> Result<Self, Error> {
        locks.start_in_background()?;
        Ok(Self(Arc::new(ClosesOnDrop(locks))))
    }

    fn inner(&self) -> &crate::Locks {
        &self.0.0
    }

    /// See [`Locks::lock`](crate::Locks::lock).
    pub fn lock(&self, name: impl AsRef<str>) -> Request {
        self.lock_all([name])
    }

    /// See [`Locks::try_lock`](crate::Locks::try_lock).
    pub fn try_lock(&self, name: impl AsRef<str>) -> Request<Try> {
        self.try_lock_all([name])
    }

    /// See [`Locks::lock_all`](crate::Locks::lock_all).
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request {
        Request::new(self.inner().lock_all(names), &self.0)
    }

    /// See [`Locks::try_lock_all`](crate::Locks::try_lock_all).
    pub fn try_lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request<Try> {
        Request::new(self.inner().try_lock_all(names), &self.0)
    }

    /// See [`Locks::owner`](crate::Locks::owner).
    pub fn owner(&self) -> Owner {
        Owner { owner: self.inner().owner(), locks: self.clone() }
    }

    /// See [`Locks::config`](crate::Locks::config).
    pub fn config(&self) -> &Config {
        self.inner().config()
    }

    /// See [`Locks::ready`](crate::Locks::ready).
    pub fn ready(&self) -> Result<(), Error> {
        wait(self.inner().ready())
    }

    /// See [`Locks::health`](crate::Locks::health).
    pub fn health(&self) -> Health {
        wait(self.inner().health())
    }

    /// See [`Locks::health_within`](crate::Locks::health_within).
    pub fn health_within(&self, limit: Duration) -> Health {
        wait(self.inner().health_within(limit))
    }

    /// See [`Locks::inspect`](crate::Locks::inspect).
    pub fn inspect(&self, name: impl AsRef<str>) -> Result<Queue, Error> {
        wait(self.inner().inspect(name))
    }

    /// See [`Locks::list`](crate::Locks::list).
    pub fn list(&self, prefix: impl AsRef<str>) -> Result<Vec<Queue>, Error> {
        wait(self.inner().list(prefix))
    }

    /// See [`Locks::inspect_cooldown`](crate::Locks::inspect_cooldown).
    pub fn inspect_cooldown(&self, name: impl AsRef<str>) -> Result<Option<ActiveCooldown>, Error> {
        wait(self.inner().inspect_cooldown(name))
    }

    /// See [`Locks::list_cooldowns`](crate::Locks::list_cooldowns).
    pub fn list_cooldowns(&self, prefix: impl AsRef<str>) -> Result<Vec<ActiveCooldown>, Error> {
        wait(self.inner().list_cooldowns(prefix))
    }

    /// See [`Locks::clear_cooldown`](crate::Locks::clear_cooldown).
    pub fn clear_cooldown(&self, name: impl AsRef<str>) -> Result<bool, Error> {
        wait(self.inner().clear_cooldown(name))
    }

    /// See [`Locks::leader`](crate::Locks::leader).
    pub fn leader(&self, name: impl AsRef<str>) -> Result<Option<Entry>, Error> {
        wait(self.inner().leader(name))
    }

    /// The leader of `name` now, and then each that differs. See [`Locks::follow`](crate::Locks::follow).
    pub fn follow(
        &self,
        name: impl AsRef<str>,
    ) -> impl Iterator<Item = Result<Option<Entry>, Error>> {
        let mut follower = self.inner().follow(name);
        std::iter::repeat_with(move || wait(follower.changed()))
    }

    /// See [`Locks::revoke`](crate::Locks::revoke).
    pub fn revoke(&self, name: impl AsRef<str>, token: Token) -> Result<bool, Error> {
        wait(self.inner().revoke(name, token))
    }

    /// See [`Locks::remove_foreign`](crate::Locks::remove_foreign).
    pub fn remove_foreign(&self, name: impl AsRef<str>) -> Result<bool, Error> {
        wait(self.inner().remove_foreign(name))
    }

    /// See [`Locks::diagnose`](crate::Locks::diagnose).
    pub fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        wait(self.inner().diagnose())
    }

    /// See [`Locks::close`](crate::Locks::close).
    pub fn close(&self) -> Result<(), Error> {
        wait(self.inner().close())
    }
}

impl Owner {
    /// [`Locks::lock`], as this owner.
    pub fn lock(&self, name: impl AsRef<str>) -> Request {
        self.lock_all([name])
    }

    /// [`Locks::try_lock`], as this owner.
    pub fn try_lock(&self, name: impl AsRef<str>) -> Request<Try> {
        self.try_lock_all([name])
    }

    /// [`Locks::lock_all`], as this owner.
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request {
        Request::new(self.owner.lock_all(names), &self.locks.0)
    }

    /// [`Locks::try_lock_all`], as this owner.
    pub fn try_lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request<Try> {
        Request::new(self.owner.try_lock_all(names), &self.locks.0)
    }
}
