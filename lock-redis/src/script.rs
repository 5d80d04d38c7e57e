//! The Lua scripts, each put together from the files that it builds on.

use std::sync::OnceLock;
use std::time::Duration;

use redis::Cmd;

macro_rules! script {
    ($($file:literal),+) => {
        Script {
            body: concat!($(include_str!(concat!("lua/", $file, ".lua"))),+),
            hashes: [OnceLock::new(), OnceLock::new()],
        }
    };
}

pub(crate) static BATCH: Script =
    script!("clock", "batch_start", "fast_path", "queue", "rules", "slow_path");
pub(crate) static INSPECT: Script = script!("clock", "queue", "inspect");
pub(crate) static MIGRATION: Script = script!("clock", "queue", "migration");
pub(crate) static REVOKE: Script = script!("clock", "queue", "rules", "revoke");
pub(crate) static SERVER_CHECK: Script = script!("rights", "clock", "server_check");
pub(crate) static STAMP: Script = script!("clock", "stamp");

pub(crate) struct Script {
    body: &'static str,
    /// The SHA-1 of its text, without and with [`SendAs::memory_full`].
    hashes: [OnceLock<String>; 2],
}

/// How to send a script. A server that refuses one way has not run it, so the next is safe to try.
#[derive(Clone, Copy, Default)]
pub(crate) struct SendAs {
    /// Sends the script's text, and not its hash, because the server has not cached it.
    pub text: bool,
    /// Lets the script run although memory is full. The script sees this as `memory_full`.
    pub memory_full: bool,
}

impl SendAs {
    /// The way that no server refuses, for scripts that are short and seldom sent.
    pub(crate) const ALWAYS_ACCEPTED: Self = Self { text: true, memory_full: true };
}

impl Script {
    /// The start of a call, up to the number of keys.
    pub(crate) fn command(&self, send_as: SendAs) -> Cmd {
        let [usual, full] = &self.hashes;
        let (hash, flags) =
            if send_as.memory_full { (full, " flags=allow-oom") } else { (usual, "") };
        let text =
            || format!("#!lua{flags}\nlocal memory_full = {}\n{}", send_as.memory_full, self.body);
        let mut command = Cmd::new();
        if send_as.text {
            command.arg("EVAL").arg(text());
        } else {
            let hash = hash.get_or_init(|| redis::Script::new(&text()).get_hash().to_owned());
            command.arg("EVALSHA").arg(hash);
        }
        command
    }
}

/// A duration as a script takes it: in milliseconds, and cut to a century so that no sum overflows.
pub(crate) fn millis(span: Duration) -> u64 {
    span.min(Duration::from_secs(100 * 365 * 24 * 3600)).as_millis() as u64
}
