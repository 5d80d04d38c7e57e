//! Fenced writes, through the pooler.

use futures_util::future::join_all;
use lock_core::Token;
use lock_postgres::{FenceError, create_fence_table, fence};
use sqlx::PgPool;
use sqlx::postgres::PgConnectOptions;

use crate::client::Database;

pub fn token(value: i64) -> Token {
    value.try_into().unwrap()
}

pub async fn pool(db: &Database) -> PgPool {
    let options: PgConnectOptions = db.pooled_url().parse().unwrap();
    PgPool::connect_with(options.extra_float_digits(None)).await.unwrap()
}

/// It runs in a task of its own, which shows that the future is `Send`.
pub async fn write(pool: &PgPool, name: &str, value: i64) -> Result<(), FenceError> {
    let (pool, name) = (pool.clone(), name.to_owned());
    let task = tokio::spawn(async move {
        let mut tx = pool.begin().await?;
        fence(&mut tx, &name, token(value)).await?;
        Ok(tx.commit().await?)
    });
    task.await.unwrap()
}

#[tokio::test]
async fn current_token_passes_twice_and_a_stale_one_fails() {
    let db = Database::new().await;
    let pool = pool(&db).await;
    let missing = write(&pool, "é", 1).await.unwrap_err();
    assert!(matches!(missing, FenceError::NoTable) && missing.to_string().contains("name bytea"));
    join_all([(); 8].map(|()| create_fence_table(&pool)))
        .await
        .into_iter()
        .for_each(Result::unwrap);

    for value in [5, 5, i64::MAX - 1, i64::MAX] {
        write(&pool, "é", value).await.unwrap();
    }
    let stale = write(&pool, "é", i64::MAX - 1).await;
    assert!(matches!(stale, Err(FenceError::Stale { newest, .. }) if newest == token(i64::MAX)));
    for other in ["e", "É", "é\0", "$$'; --\\", &"n".repeat(1024)] {
        write(&pool, other, 1).await.unwrap();
    }
    for bad in ["", &"n".repeat(1025)] {
        assert!(matches!(write(&pool, bad, 1).await, Err(FenceError::Name(_))));
    }
}

#[tokio::test]
async fn stale_writer_waits_for_the_newer_one_and_fails_if_that_commits() {
    let db = Database::new().await;
    let pool = pool(&db).await;
    create_fence_table(&pool).await.unwrap();
    for commits in [false, true] {
        let mut newer = pool.begin().await.unwrap();
        fence(&mut newer, "n", token(2)).await.unwrap();
        let end = async {
            db.until("EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')").await;
            if commits { newer.commit().await } else { newer.rollback().await }.unwrap();
        };
        let (older, ()) = tokio::join!(write(&pool, "n", 1), end);
        assert_eq!(matches!(older, Err(FenceError::Stale { .. })), commits, "{older:?}");
        assert_eq!(older.is_ok(), !commits);
    }
}
