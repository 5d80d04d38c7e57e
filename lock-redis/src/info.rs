//! What `INFO` says of a server: which one it is, and whether it evicts keys.

use lock_core::Config;
use lock_core::store::{EpochRecord, StoreError};
use redis::{Cmd, Value};

use crate::error::{is_replica, parse};

/// The advice for a server that evicts the ledger.
pub(crate) const EVICTION_FIX: &str = "set maxmemory-policy to volatile-lru, which evicts only keys \
    with a TTL, or keep the locks on another server";

/// A reply to `INFO`.
pub(crate) struct Info(String);

impl Info {
    pub(crate) fn parse(reply: Value) -> Result<Self, StoreError> {
        parse(reply).map(Self)
    }

    /// Fails for a server that has all the commands, but is known to carry some out differently.
    pub(crate) fn check_product(&self) -> Result<(), StoreError> {
        if self.get("kvrocks_version").is_empty() {
            return Ok(());
        }
        Err(StoreError::Unfit(
            "it is Kvrocks, which has no run_id to show a restart, and whose scripts do not behave \
             as Redis's do; use Redis 6.2 or later, or Valkey"
                .into(),
        ))
    }

    /// Fails unless this is a primary that can be told apart from others.
    pub(crate) fn check_primary(&self) -> Result<(), StoreError> {
        if self.get("run_id").is_empty() {
            return Err(StoreError::Unfit(
                "its INFO has no run_id, so a restart or failover could go unnoticed; use Redis 6.2 \
                 or later or Valkey, or accept a second holder with safety=relaxed"
                    .into(),
            ));
        }
        if self.get("role") == "slave" { Err(is_replica()) } else { Ok(()) }
    }

    /// A field's value, which is empty if the server has no such field.
    pub(crate) fn get(&self, field: &str) -> &str {
        let value = |line| str::strip_prefix(line, field)?.strip_prefix(':');
        self.0.lines().find_map(value).unwrap_or_default()
    }

    /// The server's name in the epoch record: its `run_id`, which a restart changes, and its
    /// `master_replid2`, which a promotion changes.
    ///
    /// Redis also clears the second when a first replica attaches. That is no loss of data, so the
    /// name in the record that was `found` then stands.
    pub(crate) fn server_id(&self, found: Option<&EpochRecord>) -> String {
        let run_id = self.get("run_id");
        match (self.former_primary(), found.map(EpochRecord::server)) {
            (Some(former), _) => format!("{run_id}:{former}"),
            (None, Some(recorded)) if recorded.starts_with(run_id) => recorded.into(),
            (None, _) => run_id.into(),
        }
    }

    /// Whether the server may have replaced another primary since `found` was written.
    pub(crate) fn may_be_promoted(&self, found: Option<&EpochRecord>) -> bool {
        let is_other = |record: &EpochRecord| record.server() != self.server_id(found);
        found.map_or(self.former_primary().is_some(), is_other)
    }

    fn former_primary(&self) -> Option<&str> {
        Some(self.get("master_replid2")).filter(|id| id.bytes().any(|digit| digit != b'0'))
    }

    /// The smallest section of `INFO`, and the field in it, that a restart or a promotion changes.
    fn identity(&self) -> (&'static str, &'static str) {
        match self.get("master_replid") {
            "" => ("server", "run_id"),
            _ => ("replication", "master_replid"),
        }
    }

    /// The command whose reply [`Self::is_unchanged`] takes.
    pub(crate) fn recheck(&self) -> Cmd {
        let mut command = redis::cmd("INFO");
        command.arg(self.identity().0);
        command
    }

    /// Whether the server is still the same one, and has been a primary all along.
    pub(crate) fn is_unchanged(&self, reply: Value) -> bool {
        let (_, field) = self.identity();
        Self::parse(reply)
            .is_ok_and(|now| now.get("role") != "slave" && now.get(field) == self.get(field))
    }

    /// The `maxmemory-policy`, if it lets the server evict a key that has no TTL, as the ledger is.
    pub(crate) fn policy_for_all_keys(&self) -> Option<&str> {
        let policy = self.get("maxmemory_policy");
        (self.get("maxmemory") != "0" && policy.starts_with("allkeys")).then_some(policy)
    }

    pub(crate) fn has_evicted(&self) -> bool {
        self.get("evicted_keys") != "0"
    }

    /// Gives the likely cause of a missing ledger, if that is eviction.
    pub(crate) fn warn_of_eviction(&self, store: &Config) {
        if let Some(policy) = self.policy_for_all_keys().filter(|_| self.has_evicted()) {
            tracing::warn!(
                %store,
                policy,
                "the ledger is missing, which pauses grants and may lose cooldowns; unless this is \
                 the prefix's first use, Redis has probably evicted it; {EVICTION_FIX}"
            );
        }
    }

    /// A Cluster has a ledger for each slot, and most of them are idle for long enough to be evicted.
    pub(crate) fn unfit_for_cluster(&self) -> Option<StoreError> {
        let policy = self.policy_for_all_keys()?;
        Some(StoreError::Unfit(format!(
            "with maxmemory-policy {policy}, a Cluster would keep evicting the records that keep \
             locks and cooldowns safe; {EVICTION_FIX}, or accept the risk with safety=relaxed"
        )))
    }
}
