//! Fenced writes.

use lock_core::Token;
use lock_mysql::{FenceError, create_fence_table, fence};
use lock_tests::servers::eventually;
use sqlx::MySqlPool;

use crate::client::{Database, STEADY};

on_both!(
    the_current_token_passes_twice_and_a_stale_one_fails,
    a_stale_writer_waits_for_the_newer_one_and_then_fails,
    a_token_that_was_rolled_back_fences_nobody,
    a_missing_table_is_an_error_that_commits_nothing,
    the_plain_sql_of_the_docs_shares_the_fence,
    a_token_binds_and_decodes_and_a_query_runs_under_a_lock,
);

fn token(value: i64) -> Token {
    value.try_into().unwrap()
}

async fn pool(db: &Database) -> MySqlPool {
    let pool = MySqlPool::connect(&db.url()).await.unwrap();
    create_fence_table(&pool).await.unwrap();
    pool
}

async fn write(pool: &MySqlPool, name: &str, value: i64) -> Result<(), FenceError> {
    let mut tx = pool.begin().await?;
    fence(&mut tx, name, token(value)).await?;
    Ok(tx.commit().await?)
}

async fn the_current_token_passes_twice_and_a_stale_one_fails(db: Database) {
    let pool = pool(&db).await;
    create_fence_table(&pool).await.unwrap();
    for value in [5, 5, i64::MAX - 1, i64::MAX] {
        write(&pool, "é", value).await.unwrap();
    }
    let stale = write(&pool, "é", i64::MAX - 1).await;
    assert!(matches!(stale, Err(FenceError::Stale { newest, .. }) if newest == token(i64::MAX)));
    for other in ["e", "É", "é ", "'; --", &"n".repeat(1024)] {
        write(&pool, other, 1).await.unwrap();
    }
    for bad in ["", &"n".repeat(1025)] {
        assert!(matches!(write(&pool, bad, 1).await, Err(FenceError::Name(_))));
    }
}

async fn a_stale_writer_waits_for_the_newer_one_and_then_fails(db: Database) {
    let pool = pool(&db).await;
    write(&pool, "n", 1).await.unwrap();
    let (mut old, mut new) = (pool.begin().await.unwrap(), pool.begin().await.unwrap());
    // This fixes a snapshot in which the old token is still the newest.
    sqlx::raw_sql("SELECT * FROM fencelock_fences").execute(&mut *old).await.unwrap();
    fence(&mut new, "n", token(2)).await.unwrap();
    let commit = async {
        let waits = format!(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE db = '{}' AND info LIKE 'INSERT%'",
            db.name
        );
        eventually("the old writer waits", || async {
            (db.number(&waits).await > 0).then_some(())
        })
        .await;
        new.commit().await.unwrap();
    };
    let (stale, ()) = tokio::join!(fence(&mut old, "n", token(1)), commit);
    assert!(matches!(stale, Err(FenceError::Stale { .. })), "{stale:?}");
}

async fn a_token_that_was_rolled_back_fences_nobody(db: Database) {
    let pool = pool(&db).await;
    let mut tx = pool.begin().await.unwrap();
    fence(&mut tx, "n", token(9)).await.unwrap();
    tx.rollback().await.unwrap();
    write(&pool, "n", 3).await.unwrap();
}

async fn a_missing_table_is_an_error_that_commits_nothing(db: Database) {
    db.sql("CREATE TABLE work (n INT)").await;
    let pool = MySqlPool::connect(&db.url()).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    sqlx::raw_sql("INSERT INTO work VALUES (1)").execute(&mut *tx).await.unwrap();
    let error = fence(&mut tx, "n", token(1)).await.unwrap_err().to_string();
    tx.rollback().await.unwrap();
    assert_eq!(db.number("SELECT COUNT(*) FROM work").await, 0);
    db.sql(error[error.find("CREATE TABLE").unwrap()..].trim()).await;
    write(&pool, "n", 1).await.unwrap();
}

async fn the_plain_sql_of_the_docs_shares_the_fence(db: Database) {
    let docs = include_str!("../../../docs/mysql.md");
    let pattern = &docs[docs.find("START TRANSACTION").unwrap()..];
    let pattern = &pattern[..pattern.find("\n```").unwrap()];
    let is_current = async |value: i64| {
        db.number(&format!("SET @name = 'n', @token = {value}; {pattern}")).await == 1
    };
    let pool = pool(&db).await;
    write(&pool, "n", 5).await.unwrap();
    assert_eq!(
        [is_current(4).await, is_current(5).await, is_current(6).await],
        [false, true, true]
    );
    assert!(matches!(write(&pool, "n", 5).await, Err(FenceError::Stale { .. })));
}

async fn a_token_binds_and_decodes_and_a_query_runs_under_a_lock(db: Database) {
    let (pool, locks) = (pool(&db).await, db.client(STEADY).await.into_locks());
    let echo = |token: Token| {
        sqlx::query_scalar::<_, Token>("SELECT CAST(? AS SIGNED)").bind(token).fetch_one(&pool)
    };
    assert_eq!(echo(token(i64::MAX)).await.unwrap(), token(i64::MAX));
    let first = locks.lock("n").with(|held| echo(held.token())).await.unwrap().unwrap();
    assert!(first < locks.lock("n").run(|held| echo(held.token())).await.unwrap());
    assert!(sqlx::query_scalar::<_, Token>("SELECT 0").fetch_one(&pool).await.is_err());
}
