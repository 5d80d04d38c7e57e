//! Cooldown stamps, which record when a name's work last succeeded.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::store::{Stamp, StampPage, StoreError};

use crate::client::Client;
use crate::scan::scan;
use crate::script::{STAMP, millis};
use crate::sweep;

pub(crate) async fn write(client: &Client, name: &str, keep: Duration) -> Result<(), StoreError> {
    let stamping = call(client, name, Some(millis(keep).max(1)));
    tokio::join!(stamping, sweep::register(client, name)).0.map(drop)
}

pub(crate) async fn inspect(client: &Client, name: &str) -> Result<Option<Stamp>, StoreError> {
    call(client, name, None).await
}

pub(crate) async fn page(
    client: &Client,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<StampPage, StoreError> {
    let keys = &client.settings.keys;
    let (found, next) = scan(client, &keys.stamp_pattern(prefix), cursor).await?;
    let names =
        found.iter().filter_map(|key| keys.stamp_name(key)).filter(|name| name.starts_with(prefix));
    let stamps = try_join_all(names.map(|name| inspect(client, name))).await?;
    Ok(StampPage { stamps: stamps.into_iter().flatten().collect(), next })
}

/// Reads the stamp, after stamping it for `keep` milliseconds if that is given.
async fn call(client: &Client, name: &str, keep: Option<u64>) -> Result<Option<Stamp>, StoreError> {
    let keys = &client.settings.keys;
    let slot = keys.slot(name);
    let times = client.call(&STAMP, slot, |call| {
        call.arg(2).arg(keys.ledger(slot)).arg(keys.stamp(slot, name)).arg(keep)
    });
    let times: Option<(u64, u64)> = times.await?;
    Ok(times.map(|(age, left)| Stamp {
        name: name.into(),
        age: Duration::from_millis(age),
        left: Duration::from_millis(left),
    }))
}
