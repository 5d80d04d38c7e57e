//! The SQL in the manual is the SQL that runs.

use lock_postgres::{DDL, FenceError};
use lock_tests::servers::postgres::GRANTS;
use sqlx::Row;

use crate::client::{Database, STEADY, connect, hold};
use crate::fence::{pool, write};

const MANUAL: &str = include_str!("../../../docs/postgres.md");

/// The rest of the code block in which `start` stands.
fn block(start: &str) -> &'static str {
    let rest = &MANUAL[MANUAL.find(start).expect(start)..];
    &rest[..rest.find("```").unwrap()]
}

#[test]
fn ddl_and_rights_are_those_that_are_tested() {
    assert!(MANUAL.contains(DDL), "docs/postgres.md must have the SQL of lock-postgres/src");
    assert!(MANUAL.contains(GRANTS));
}

#[tokio::test]
async fn query_shows_the_holders() {
    let db = Database::new().await;
    hold(&connect(&db.url(), &format!("{STEADY}&label=me")).await, "é").await;
    let rows = db.on.server.sql_in(&db.name, block("SELECT prefix, encode(name")).await;
    assert_eq!((rows.len(), rows[0].get("label")), (1, "me"));
}

#[tokio::test]
async fn plain_sql_shares_the_fence() {
    let db = Database::new().await;
    db.sql(&format!("SET ROLE app; {}", block("CREATE TABLE IF NOT EXISTS fencelock_fences")))
        .await;
    let is_current = async |value: i64| {
        let sql = block("INSERT INTO fencelock_fences")
            .replace("$1", "'n'")
            .replace("$2", &value.to_string());
        db.on.server.sql_in(&db.name, &sql).await[0].get::<bool, _>("is_current")
    };
    let pool = pool(&db).await;
    write(&pool, "n", 5).await.unwrap();
    assert_eq!(
        [is_current(4).await, is_current(5).await, is_current(6).await],
        [false, true, true]
    );
    assert!(matches!(write(&pool, "n", 5).await, Err(FenceError::Stale { .. })));
}
