//! The Lua scripts, each put together from the files that it builds on.

use std::sync::OnceLock;
use std::time::Duration;

use redis::Cmd;

macro_rules! script {
    ($($file:literal),+) => {
        Script { text: concat!($(include_str!(concat!("lua/", $file, ".lua"))),+), hash: OnceLock::new() }
    };
}

pub(crate) static BATCH: Script = script!(
    "common",
    "batch_start",
    "epoch_check",
    "fast_path",
    "queue",
    "storage",
    "rules",
    "slow_path"
);
pub(crate) static CLUSTER_BATCH: Script = script!(
    "common",
    "batch_start",
    "slot_check",
    "fast_path",
    "queue",
    "storage",
    "rules",
    "slow_path"
);
pub(crate) static INSPECT: Script = script!("common", "queue", "storage", "inspect");
pub(crate) static MIGRATION: Script = script!("common", "queue", "storage", "migration");
pub(crate) static REVOKE: Script = script!("common", "queue", "storage", "rules", "revoke");
pub(crate) static SERVER_CHECK: Script = script!("rights", "common", "server_check");
pub(crate) static SLOT_OPEN: Script = script!("common", "slot_open");
pub(crate) static STAMP: Script = script!("common", "stamp");
pub(crate) static SWEEP: Script = script!("common", "sweep");

pub(crate) struct Script {
    text: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    /// The start of a call, up to the number of keys. It works only if the server has cached the script.
    pub(crate) fn by_hash(&self) -> Cmd {
        let mut command = redis::cmd("EVALSHA");
        command.arg(self.hash.get_or_init(|| redis::Script::new(self.text).get_hash().to_owned()));
        command
    }

    /// The start of a call that sends the whole script, which the server then caches.
    pub(crate) fn by_text(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.text);
        command
    }
}

/// A duration as a script takes it: in milliseconds, and cut to a century so that no sum overflows.
pub(crate) fn millis(span: Duration) -> u64 {
    span.min(Duration::from_secs(100 * 365 * 24 * 3600)).as_nanos().div_ceil(1_000_000) as u64
}
