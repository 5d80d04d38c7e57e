//! What is in the file, and what a reboot or a power cut does to it.

use std::time::Duration;

use lock_core::Locks;
use lock_core::store::Op;
use lock_tests::worker::JOB;

use crate::client::{File, apply, claim};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn manual_shows_the_schema() {
    let schema = include_str!("../../../lock-sqlite/src/database/schema.sql");
    assert!(include_str!("../../../docs/sqlite.md").contains(schema));
}

#[tokio::test]
async fn claims_are_stored_as_the_manual_says() {
    let file = File::new().await;
    let locks = file.client("prefix=shop&label=o'hara").await;
    let exclusive = locks.lock("a\"b").await.unwrap();
    let _others =
        (locks.lock("b").shared().await.unwrap(), locks.lock("c").slots(3).await.unwrap());
    let rows = "SELECT concat_ws(' ', prefix, name, length(id), mode, label, \
        expires_at - granted_at, revoked) FROM claims ORDER BY token";
    let expected =
        ["a\"b 32 0", "b 32 -1", "c 32 3"].map(|it| format!("shop {it} o'hara 10000000 0"));
    assert_eq!(file.sql(rows).await, expected);
    assert_eq!(file.sql("SELECT min(token) FROM claims").await, [exclusive.token().to_string()]);
}

#[tokio::test]
async fn reboot_frees_the_locks_and_keeps_the_stamps() {
    let file = File::new().await;
    let before = file.backend("");
    apply(&*before, Op::Join(claim(JOB))).await.unwrap();
    before.stamp(JOB, HOUR).await.unwrap();
    before.close().await;
    assert!(file.client("").await.try_lock(JOB).await.unwrap().is_none(), "a claim was forgotten");

    // The host had been up for a year longer than it is now.
    file.sql("UPDATE state SET uptime = uptime + 32000000000000; UPDATE claims SET expires_at = expires_at + 32000000000000").await;
    assert!(file.client("").await.try_lock(JOB).await.unwrap().is_some());
    assert!(
        file.backend("").inspect_stamp(JOB).await.unwrap().is_some_and(|it| it.left > HOUR / 2)
    );
}

async fn next_token(locks: &Locks) -> i64 {
    locks.lock(JOB).await.unwrap().token().into()
}

#[tokio::test]
async fn tokens_rise_if_the_counter_or_the_clock_goes_back() {
    let file = File::new().await;
    let (locks, store) = (file.client("").await, file.backend(""));
    let has_advice = async || store.diagnose().await.unwrap().iter().any(|it| it.fix.is_some());
    let first = next_token(&locks).await;
    // A power cut can lose the last commits.
    file.sql("UPDATE state SET last_token = 0").await;
    assert!(next_token(&locks).await > first);
    assert!(!has_advice().await);

    let ahead = first + HOUR.as_micros() as i64;
    let _guard = locks.lock(JOB).await.unwrap();
    file.sql(&format!("UPDATE state SET last_token = {ahead}")).await;
    assert!(i64::from(locks.lock("other").await.unwrap().token()) > ahead);
    assert!(has_advice().await);
}
