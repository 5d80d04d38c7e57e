//! What must hold between the two versions.

use fencelock::Mode::{Exclusive, Shared, Slots};
use lock_tests::history::{Lock, Plan};
use lock_tests::servers::{LEASE, Setup};

use crate::clients::Version::{self, New, Old};
use crate::clients::{Store, released};

const BOTH_WAYS: [(Version, Version); 2] = [(Old, New), (New, Old)];

pub async fn lock_passes_back_and_forth_in_order_with_rising_tokens(store: &Store) {
    for (one, other) in BOTH_WAYS {
        // A store may keep a lone holder in another form than one that has a queue.
        let mut holder = store.take(one, Exclusive).await;
        store.assert_busy(Exclusive).await;
        let mut waiters = Vec::new();
        for version in [other, one, other] {
            waiters.push(store.queue_up(version, Exclusive).await);
        }
        while !waiters.is_empty() {
            store.assert_busy(Exclusive).await;
            assert!(!waiters.iter().any(|waiter| waiter.is_finished()), "two claims hold the lock");
            let earlier = holder.token;
            holder.release().await;
            holder = waiters.remove(0).await.unwrap();
            assert!(holder.token > earlier, "the token fell from {earlier} to {}", holder.token);
        }
        holder.release().await;
    }
}

pub async fn tokens_rise_across_versions_without_contention(store: &Store) {
    let mut tokens = Vec::new();
    // Several grants in a row would run ahead of the other version if each had its own counter.
    for version in [Old, New, New, New, Old, Old, Old, New, Old] {
        let holder = store.take(version, Exclusive).await;
        tokens.push(holder.token);
        holder.release().await;
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "a token fell: {tokens:?}");
}

pub async fn readers_share_across_versions_and_exclude_writers(store: &Store) {
    for (one, other) in BOTH_WAYS {
        let (first, second) = (store.take(one, Shared).await, store.take(other, Shared).await);
        store.assert_busy(Exclusive).await;
        let writer = store.queue_up(other, Exclusive).await;
        let readers = [store.queue_up(one, Shared).await, store.queue_up(other, Shared).await];

        let highest = first.token.max(second.token);
        second.release().await;
        assert_eq!(store.waiters().await, 3, "a claim was granted beside the last reader");
        first.release().await;
        let writer = writer.await.unwrap();
        assert!(writer.token > highest);
        store.assert_busy(Shared).await;
        assert!(!readers.iter().any(|reader| reader.is_finished()), "a reader joined the writer");

        writer.release().await;
        let [first, second] = readers;
        for reader in [first.await.unwrap(), second.await.unwrap()] {
            reader.release().await;
        }
    }
}

pub async fn slots_are_counted_across_versions(store: &Store) {
    const TWO: fencelock::Mode = Slots(2);
    for (one, other) in BOTH_WAYS {
        let (first, second) = (store.take(one, TWO).await, store.take(other, TWO).await);
        store.assert_busy(TWO).await;
        let (third, fourth) = (store.queue_up(other, TWO).await, store.queue_up(one, TWO).await);

        // Each slot goes to a waiter of the other version.
        first.release().await;
        let third = third.await.unwrap();
        store.assert_busy(TWO).await;
        assert!(!fourth.is_finished(), "three claims hold two slots");
        second.release().await;
        let fourth = fourth.await.unwrap();
        store.assert_busy(TWO).await;
        third.release().await;
        fourth.release().await;
    }
}

pub async fn cooldown_holds_across_versions(store: &Store) {
    for (one, other) in BOTH_WAYS {
        let name = format!("stamped-by-{one:?}");
        assert!(store.runs_with_cooldown(one, &name).await);
        assert!(!store.runs_with_cooldown(other, &name).await, "{other:?} ignored the stamp");
    }
}

pub async fn offset_of_the_last_release_is_honoured(store: &Store) {
    offset_is_honoured(store, Old, New).await;
}

pub async fn offset_of_the_current_code_is_honoured(store: &Store) {
    offset_is_honoured(store, New, Old).await;
}

async fn offset_is_honoured(store: &Store, first: Version, second: Version) {
    const OFFSET: u64 = 1 << 60;
    let mut tokens = vec![OFFSET, store.token_with_offset(first, OFFSET).await.unwrap()];
    for (version, wrong) in [(second, OFFSET + 1), (second, OFFSET - 1), (first, OFFSET + 1)] {
        let refusal = store.token_with_offset(version, wrong).await.unwrap_err();
        assert!(refusal.contains("not the one that its other clients have"), "{refusal}");
    }
    for version in [second, first] {
        tokens.push(store.token_with_offset(version, OFFSET).await.unwrap());
    }
    // A client of the current code needs no option, whether it is new or was already running.
    tokens.push(store.token_with_offset(New, 0).await.unwrap());
    let holder = store.take(New, Exclusive).await;
    tokens.push(holder.token);
    holder.release().await;
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "a token fell: {tokens:?}");
}

/// The history check, with two workers of each version.
pub async fn mixed_fleet_keeps_its_promises(setup: &dyn Setup) {
    let plan = Plan {
        programs: vec![released("worker"), env!("CARGO_BIN_EXE_worker").into()],
        lock: Lock::Strict,
        lease: LEASE,
        only: None,
        // The last release does not notice these losses of data.
        except: &["flush", "delete some keys", "truncate", "restore a dump"],
        seed: std::env::var("FENCELOCK_TEST_SEED")
            .map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap()),
        grants: 1000,
        faults: 1,
    };
    println!("{plan:?}");
    let history = plan.run(setup).await;
    assert!(history.violations().is_empty(), "{history}");
}
