//! The client's own memory. The counter sees one thread, on which the whole runtime runs.

use std::ops::Range;

use allocation_counter::measure;
use futures_util::future::join_all;
use lock_core::{Error, Guard, Locks};

use crate::runtime::paused;
use crate::stub::{LEASE, grants_everything};

async fn hold(locks: &Locks, names: Range<u32>) -> Vec<Guard> {
    let calls = names.map(|name| locks.lock(format!("order:{name}")).into_future());
    join_all(calls).await.into_iter().map(Result::unwrap).collect()
}

/// How much the heap grows while `many` names pass through, after a thousand have.
fn growth(many: u32, pass: impl AsyncFn(u32)) -> i64 {
    let runtime = paused();
    let run = |names: Range<u32>| {
        runtime.block_on(async {
            for first in names.step_by(25) {
                pass(first).await;
            }
            tokio::time::sleep(LEASE).await;
        })
    };
    run(0..1000);
    measure(|| run(1000..1000 + many)).bytes_current
}

#[test]
fn a_million_names_leave_the_heap_flat() {
    let locks = grants_everything();
    let bytes = growth(1_000_000, async |first| drop(hold(&locks, first..first + 25).await));
    assert!(bytes < 32_000, "the heap grew by {bytes} bytes");
}

#[test]
fn recipes_and_timers_keep_nothing_per_name() {
    let locks = grants_everything();
    let owner = locks.owner();
    let bytes = growth(20_000, async |first| {
        for name in first..first + 25 {
            let request = owner.lock(name.to_string()).timeout(LEASE * 99).max_hold(LEASE * 99);
            let (miss, load) = (|| async { Ok::<_, Error>(None) }, |_| async { Ok(()) });
            request.single_flight(miss, load).await.unwrap();
        }
    });
    assert!(bytes < 16_000, "the heap grew by {bytes} bytes");
}

#[test]
fn a_held_lock_costs_under_a_kilobyte() {
    // At this count the hash tables have just doubled, so they are at their emptiest.
    const HELD: u32 = 7_200;
    let (runtime, locks, mut guards) = (paused(), grants_everything(), Vec::new());
    let heap = measure(|| {
        guards = runtime.block_on(async {
            let guards = hold(&locks, 0..HELD).await;
            tokio::time::sleep(LEASE).await;
            guards
        });
    });
    assert!(guards.iter().all(|guard| guard.is_held()));
    let each = heap.bytes_current / i64::from(HELD);
    println!("a held lock costs {each} bytes");
    assert!(each < 1024, "a held lock costs {each} bytes");
}
