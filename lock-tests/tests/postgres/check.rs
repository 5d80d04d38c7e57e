//! What `fencelock check` reports.

use lock_core::{DistributedLock, Finding};
use lock_tests::servers::postgres::{GRANTS, run, version};
use sqlx::Row;

use crate::client::{Database, connect, open};

async fn finding(url: &str, options: &str, topic: &str) -> Finding {
    let findings = open(url, options).diagnose().await.unwrap();
    findings.into_iter().find(|finding| finding.topic == topic).expect(topic)
}

#[tokio::test]
async fn healthy_server_needs_no_change_directly_or_behind_the_pooler() {
    let db = Database::new().await;
    for (url, waiters) in [(db.url(), "wake the waiters"), (db.pooled_url(), "waiters poll")] {
        let findings = open(&url, "").diagnose().await.unwrap();
        let expected = [
            ("version", &*format!("PostgreSQL {}.", version())),
            ("rights", "can read and write"),
            ("pooler", waiters),
            ("replication", "replicas: 0"),
            ("vacuum", "no old transaction"),
            ("leases", "10s"),
        ];
        assert_eq!(findings.len(), expected.len());
        for (finding, (topic, words)) in findings.iter().zip(expected) {
            assert!(
                finding.topic == topic && finding.found.contains(words) && finding.fix.is_none(),
                "{finding:?}"
            );
        }
    }
    assert!(finding(&db.url(), "safety=relaxed", "replication").await.found.contains("twice"));
    assert!(finding(&db.url(), "max_lease=2s", "leases").await.fix.is_some());
}

#[tokio::test]
async fn each_missing_right_is_listed() {
    let db = Database::new().await;
    let (user, url) = db.stranger().await;
    assert!(finding(&url, "", "rights").await.fix.unwrap().contains("DDL"));
    connect(&db.url(), "").await;
    db.sql(&GRANTS.replace("app", &user)).await;
    assert_eq!(finding(&url, "", "rights").await.fix, None);
    db.sql(&format!("REVOKE DELETE ON fencelock_stamps FROM {user}")).await;
    let rights = finding(&url, "", "rights").await;
    assert!(
        rights.found == "the user lacks DELETE on fencelock_stamps" && rights.fix.is_some(),
        "{rights:?}"
    );
}

#[tokio::test]
async fn transaction_that_holds_back_vacuum_is_named() {
    let db = Database::new().await;
    let mut report = db.admin().await;
    let pid: i32 =
        run(&mut report, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid()").await[0]
            .get(0);
    assert_eq!(finding(&db.url(), "", "vacuum").await.fix, None);
    db.sql("DO $$ BEGIN FOR n IN 0..100000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$").await;
    let vacuum = finding(&db.url(), "", "vacuum").await;
    assert!(
        vacuum.found.contains(&format!("session {pid} of postgres")) && vacuum.fix.is_some(),
        "{vacuum:?}"
    );
}
