//! Seeing who holds what, and breaking a lock.

use std::collections::BTreeMap;

use crate::claim::check_name;
use crate::store::Target;
use crate::{Error, Finding, Locks, Queue, Token};

impl Locks {
    /// The holders and waiters of `name`, in order.
    ///
    /// ```
    /// # lock_core::doctest(async |locks| {
    /// let guard = locks.lock("report").await?;
    /// let queue = locks.inspect("report").await?;
    /// assert_eq!(queue.holders[0].token, Some(guard.token()));
    /// # Ok(()) });
    /// ```
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<Queue, Error> {
        let name = name.as_ref();
        check_name(name)?;
        self.call(|store| store.inspect(name)).await
    }

    /// Every held lock whose name starts with `prefix`, sorted by name.
    ///
    /// The store is read a page at a time, so it goes on serving locks, and the list is no snapshot.
    pub async fn list(&self, prefix: impl AsRef<str>) -> Result<Vec<Queue>, Error> {
        let (prefix, mut cursor) = (prefix.as_ref(), None);
        let mut queues = BTreeMap::new();
        loop {
            let page = self.call(|store| store.list(prefix, cursor.as_deref())).await?;
            queues.extend(page.queues.into_iter().map(|queue| (queue.name.clone(), queue)));
            cursor = page.next;
            if cursor.is_none() {
                return Ok(queues.into_values().collect());
            }
        }
    }

    /// Revokes the holder of `name` that has `token`, and says whether there was one.
    ///
    /// The holder is told, and the next guard starts once it has let go or its lease has run out.
    ///
    /// ```
    /// # lock_core::doctest(async |locks| {
    /// let guard = locks.lock("report").await?;
    /// assert!(locks.revoke("report", guard.token()).await?);
    /// guard.lost().await;
    /// # Ok(()) });
    /// ```
    pub async fn revoke(&self, name: impl AsRef<str>, token: Token) -> Result<bool, Error> {
        self.revoke_target(name.as_ref(), Target::Token(token)).await
    }

    /// Deletes a holder of `name` that another library made, and says whether there was one.
    ///
    /// Such a holder cannot be told. If it is alive, it works on beside the next.
    pub async fn remove_foreign(&self, name: impl AsRef<str>) -> Result<bool, Error> {
        self.revoke_target(name.as_ref(), Target::Foreign).await
    }

    /// What matters for locks about this store, with the fix for whatever is wrong.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        self.call(|store| store.diagnose()).await
    }

    async fn revoke_target(&self, name: &str, target: Target) -> Result<bool, Error> {
        check_name(name)?;
        self.call(|store| store.revoke(name, target)).await
    }
}
