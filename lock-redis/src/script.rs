//! The Lua scripts, each put together from the files that it builds on.

use std::sync::OnceLock;

use redis::Cmd;

macro_rules! script {
    ($($file:literal),+) => {
        Script {
            body: concat!($(include_str!(concat!("lua/", $file, ".lua"))),+),
            hashes: [OnceLock::new(), OnceLock::new()],
        }
    };
}

pub(crate) static BATCH: Script = script!("clock", "alone", "queue", "rules", "batch");
pub(crate) static INSPECT: Script = script!("clock", "queue", "inspect");
pub(crate) static MIGRATION: Script = script!("clock", "queue", "migration");
pub(crate) static RECOVERY: Script = script!("rights", "clock", "recovery");
pub(crate) static REVOKE: Script = script!("clock", "queue", "rules", "revoke");
pub(crate) static STAMP: Script = script!("clock", "stamp");

pub(crate) struct Script {
    body: &'static str,
    hashes: [OnceLock<String>; 2],
}

/// How to send a script. A server that refuses one way has not run it, so the next is safe to try.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delivery {
    /// Send its text, as the server has not cached it.
    pub text: bool,
    /// Let it run although memory is full, and tell it so.
    pub memory_full: bool,
}

impl Script {
    /// The start of a call, up to the number of keys.
    pub(crate) fn command(&self, delivery: Delivery) -> Cmd {
        let [usual, full] = &self.hashes;
        let (hash, flags) =
            if delivery.memory_full { (full, " flags=allow-oom") } else { (usual, "") };
        let text =
            || format!("#!lua{flags}\nlocal memory_full = {}\n{}", delivery.memory_full, self.body);
        let mut command = Cmd::new();
        if delivery.text {
            command.arg("EVAL").arg(text());
        } else {
            let hash = hash.get_or_init(|| redis::Script::new(&text()).get_hash().to_owned());
            command.arg("EVALSHA").arg(hash);
        }
        command
    }
}
