//! A prefix's keys, as an administrator sees them.

use std::collections::HashSet;

use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

/// Counts the keys and ledger entries that belong to single names.
pub(super) async fn stored(primaries: Vec<MultiplexedConnection>, prefix: &str) -> usize {
    let mut found = HashSet::new();
    for mut primary in primaries {
        for key in scan(&mut primary, prefix).await {
            match kind(&key, prefix) {
                "ticket" | "server" | "node" => {}
                // An entry has the name of the key that it backs up, so the two count once.
                "ledger" => {
                    let fields: Vec<String> = primary.hkeys(key).await.unwrap();
                    found.extend(fields.into_iter().filter(|field| field != "epoch"));
                }
                _ => _ = found.insert(key),
            }
        }
    }
    found.len()
}

/// Dates the epoch records of a prefix that has had no claim yet back to 1970.
pub(super) async fn end_pause(primaries: Vec<MultiplexedConnection>, prefix: &str) {
    for mut primary in primaries {
        let keys = scan(&mut primary, prefix).await;
        for key in keys.iter().filter(|key| matches!(kind(key, prefix), "ledger" | "node")) {
            let record: String = primary.hget(key, "epoch").await.unwrap();
            let mut words: Vec<&str> = record.split(' ').collect();
            words[2] = "0";
            let _: () = primary.hset(key, "epoch", words.join(" ")).await.unwrap();
        }
    }
}

/// What follows `fencelock:` and any hash tag in a key.
fn kind<'a>(key: &'a str, prefix: &str) -> &'a str {
    let own = key.strip_prefix(&format!("{prefix}:fencelock:")).unwrap_or_default();
    own.strip_prefix('{').and_then(|own| own.split_once("}:")).map_or(own, |(_, rest)| rest)
}

async fn scan(primary: &mut MultiplexedConnection, prefix: &str) -> Vec<String> {
    let (mut cursor, mut found) = (Some(0), Vec::new());
    while let Some(at) = cursor {
        let mut scan = redis::cmd("SCAN");
        scan.arg(at).arg("MATCH").arg(format!("{prefix}:*")).arg("COUNT").arg(10_000);
        let (next, keys): (u64, Vec<String>) = scan.query_async(primary).await.unwrap();
        found.extend(keys);
        cursor = (next != 0).then_some(next);
    }
    found
}
