//! One client that holds many locks.

use std::time::Instant;

use anyhow::{Result, ensure};
use fencelock::Locks;
use tokio::time::sleep;

use super::{Sizes, lost, print_row, take};
use crate::figures::count;
use crate::fresh_name;
use crate::servers::Store;
use crate::usage::{cpu_seconds, resident_bytes};

pub(super) async fn hold(
    locks: &Locks,
    store: Store,
    sizes: Sizes,
    begun: impl Fn(),
) -> Result<()> {
    let (prefix, held) = (fresh_name(), sizes.locks_on(store));
    // What a client needs for its first batches is no cost of each lock.
    for guard in take(locks, &fresh_name(), 256).await? {
        guard.release().await?;
    }
    let empty = resident_bytes()?;
    let guards = take(locks, &prefix, held).await?;
    // The list comes last, so that its memory and CPU do not count as those of holding.
    let (start, cpu_start) = (Instant::now(), cpu_seconds());
    begun();
    sleep(sizes.hold).await;
    let cores = (cpu_seconds() - cpu_start) / start.elapsed().as_secs_f64();
    let bytes = (resident_bytes()? - empty) / f64::from(held);

    let start = Instant::now();
    let listed = locks.list(&prefix).await?.len();
    let (listing, lost) = (start.elapsed().as_secs_f64(), lost(&guards));

    let (all, hold) = (count(guards.len()), humantime::format_duration(sizes.hold));
    print_row(store, &format!("bytes of resident memory for each of {all} locks"), bytes, 1024.0);
    print_row(store, &format!("cores that hold {all} locks"), cores, 0.1);
    let most = (store != Store::ZooKeeper).then_some(2.0);
    print_row(store, &format!("seconds to list {all} locks"), listing, most);
    print_row(store, &format!("locks lost in {hold} and a listing"), lost as f64, 0.0);
    ensure!(listed + lost >= guards.len(), "{store} lists only {listed} of {all} held locks");
    Ok(())
}
