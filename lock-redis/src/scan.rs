//! Finds the keys that match a pattern, a page at a time.

use lock_core::store::StoreError;
use redis::Value;

use crate::client::Client;
use crate::error::parse;
use crate::settings::Kind;

/// How many keys a page looks at. Reading them then takes the server a few milliseconds.
const PAGE: usize = 1000;

/// One page of the keys, and the cursor for the next. A cursor is `<part>:<that part's cursor>`.
///
/// The parts are the shards' keys. Outside a Cluster the last part is the ledger, which also has
/// the keys that were evicted or deleted.
pub(crate) async fn scan(
    client: &Client,
    pattern: &str,
    cursor: Option<&str>,
) -> Result<(Vec<Vec<u8>>, Option<String>), StoreError> {
    let (part, cursor) = (cursor.unwrap_or("0:0").split_once(':'))
        .and_then(|(part, cursor)| Some((part.parse::<usize>().ok()?, cursor)))
        .ok_or_else(|| StoreError::Unfit("the cursor is not from an earlier page".into()))?;
    let primaries = client.topology.primaries().await?;
    let Some(primary) = primaries.get(part).or(primaries.first()) else {
        return Ok((Vec::new(), None));
    };
    let is_ledger = part >= primaries.len();
    let mut scan = redis::cmd(if is_ledger { "HSCAN" } else { "SCAN" });
    scan.arg(is_ledger.then(|| client.settings.keys.ledger(0))).arg(cursor);
    scan.arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
    let connection = primary.node.connection().await?;
    let (cursor, mut found): (u64, Vec<Vec<u8>>) = parse(connection.request(scan).await?)?;
    if is_ledger && !found.is_empty() {
        // `HSCAN` gives each field's value too.
        let keys: Vec<Vec<u8>> = found.into_iter().step_by(2).collect();
        let mut read = redis::cmd("MGET");
        read.arg(&keys);
        let values: Vec<Value> = parse(connection.request(read).await?)?;
        let missing = keys.into_iter().zip(values).filter(|(_, value)| *value == Value::Nil);
        found = missing.map(|(key, _)| key).collect();
    }
    let parts = primaries.len() + usize::from(client.settings.kind != Kind::Cluster);
    let part = part + usize::from(cursor == 0);
    Ok((found, (part < parts).then(|| format!("{part}:{cursor}"))))
}
