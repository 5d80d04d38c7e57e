//! A transfer between two accounts in MySQL that a stale lock holder cannot corrupt.
//!
//! `DATABASE_URL` is a MySQL database in which the example may create tables. The locks are in
//! `FENCELOCK_URL`, on any backend, or else in the same database.

use fencelock::Held;
use fencelock::mysql::sqlx::{self, MySqlPool};
use fencelock::mysql::{create_fence_table, fence};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const ACCOUNTS: [&str; 2] = ["example-account:1", "example-account:2"];

async fn transfer(database: &MySqlPool, held: &Held, amount: i64) -> Result<(), Failure> {
    let mut tx = database.begin().await?;
    // The fences come first, and in one order everywhere.
    for account in ACCOUNTS {
        fence(&mut tx, account, held.token_of(account).ok_or("the account is not locked")?).await?;
    }
    for (account, change) in ACCOUNTS.into_iter().zip([-amount, amount]) {
        let update =
            sqlx::query("UPDATE example_accounts SET balance = balance + ? WHERE name = ?");
        update.bind(change).bind(account).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let url = std::env::var("DATABASE_URL")
        .map_err(|_| "set DATABASE_URL to mysql://user:password@host/database")?;
    let database = MySqlPool::connect(&url).await?;
    let locks = fencelock::connect(std::env::var("FENCELOCK_URL").unwrap_or(url)).await?;

    create_fence_table(&database).await?;
    sqlx::raw_sql("CREATE TABLE IF NOT EXISTS example_accounts (name VARCHAR(32) PRIMARY KEY, balance BIGINT)").execute(&database).await?;
    for account in ACCOUNTS {
        sqlx::query("REPLACE INTO example_accounts VALUES (?, 100)")
            .bind(account)
            .execute(&database)
            .await?;
    }

    // This stands for a process that was paused until its lock had passed to another.
    let stale = locks.lock_all(ACCOUNTS).await?.held();

    locks.lock_all(ACCOUNTS).run(async |held| transfer(&database, &held, 30).await).await?;
    println!("moved 30");
    match transfer(&database, &stale, 50).await {
        Ok(()) => return Err("the stale holder's transfer went through".into()),
        Err(error) => println!("refused to move 50: {error}"),
    }

    let balances =
        sqlx::query_scalar::<_, i64>("SELECT balance FROM example_accounts ORDER BY name");
    println!("balances: {:?}", balances.fetch_all(&database).await?);
    Ok(locks.close().await?)
}
