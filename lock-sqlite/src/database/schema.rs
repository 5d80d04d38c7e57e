//! Makes sure that a file is fencelock's, and gets it ready for use.

use sqlx::{Connection, SqliteConnection};

use crate::clock::{micros, uptime};
use crate::failure::{Failure, Result};

/// The numbers that `schema.sql` puts into the file's header. The first spells `FLCK`.
const APPLICATION_ID: i64 = 0x464c_434b;
const FORMAT: i64 = 1;

pub(super) async fn prepare(file: &mut SqliteConnection) -> Result<()> {
    let is_empty = check_owner(file).await?;
    // With a write-ahead log, readers do not wait for the writer, and a commit needs no fsync.
    let mode: String =
        sqlx::query_scalar("PRAGMA journal_mode = WAL").fetch_one(&mut *file).await?;
    if mode != "wal" {
        return Err(Failure::unfit("SQLite cannot keep a write-ahead log on this file system"));
    }
    if is_empty {
        let mut transaction = file.begin_with("BEGIN IMMEDIATE").await?;
        sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
    forget_earlier_boot(file).await
}

/// Fails on a database that is not ours, before anything is written. Says whether it is empty.
async fn check_owner(file: &mut SqliteConnection) -> Result<bool> {
    const HEADER: &str = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
        FROM pragma_application_id, pragma_user_version";
    match sqlx::query_as::<_, (i64, i64, i64)>(HEADER).fetch_one(file).await? {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, FORMAT, _) => Ok(false),
        (APPLICATION_ID, format, _) => Err(Failure::unfit(format!(
            "the file has format {format}, and this version reads format {FORMAT}; upgrade fencelock"
        ))),
        _ => Err(Failure::unfit(
            "the file is another program's database, and was left as it is; give the locks a file of their own",
        )),
    }
}

/// Deletes the claims if they were written at a later uptime than the present one.
///
/// The host has rebooted then. Their clients are dead, but their leases would seem to last for as
/// long as the host had been up. Claims from an earlier uptime expire within a lease by themselves.
async fn forget_earlier_boot(file: &mut SqliteConnection) -> Result<()> {
    if has_rebooted(file).await? {
        let mut transaction = file.begin_with("BEGIN IMMEDIATE").await?;
        // Another client may have done this meanwhile, and made new claims.
        if has_rebooted(&mut transaction).await? {
            let forget = sqlx::raw_sql("DELETE FROM claims; UPDATE state SET uptime = 0");
            forget.execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
    }
    Ok(())
}

async fn has_rebooted(file: &mut SqliteConnection) -> Result<bool> {
    let written_at: i64 = sqlx::query_scalar("SELECT uptime FROM state").fetch_one(file).await?;
    Ok(written_at > micros(uptime()))
}
