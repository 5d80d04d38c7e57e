//! Checks and creates the tables.

use lock_core::store::StoreError;

use crate::connection::{Connection, Reply};
use crate::failure::Failure;
use crate::sql::{DDL, list};
use crate::stripes::STRIPES;

/// Fails if a table is missing, and otherwise counts the stripes.
///
/// For a bare `COUNT(*)` MySQL starts a parallel scan, which takes seconds on busy cores.
const PROBE: &str = "SELECT IFNULL(SUM(1), 0), (SELECT 1 FROM fencelock_claims LIMIT 0), \
    (SELECT 1 FROM fencelock_stamps LIMIT 0) FROM fencelock_stripes";

const OTHER_ENGINES: &str = "SELECT GROUP_CONCAT(table_name) FROM information_schema.tables \
    WHERE table_schema = DATABASE() AND engine <> 'InnoDB' \
    AND table_name IN ('fencelock_claims', 'fencelock_stripes')";

/// The statements whose replies [`parse_is_complete`] reads.
pub(crate) fn completeness_queries() -> String {
    format!("{PROBE}; {OTHER_ENGINES}")
}

/// Whether the tables of claims and stamps exist, and every stripe has its row.
pub(crate) fn parse_is_complete(replies: &[Reply]) -> Result<bool, Failure> {
    let [stripes, others] = replies else { return Ok(false) };
    if let Some(tables) = others.value::<Option<&str>>(0)? {
        let fix = format!("locks need transactions; ALTER TABLE {tables} with ENGINE=InnoDB");
        return Err(StoreError::Unfit(fix).into());
    }
    match stripes.value::<u32>(0)? {
        rows if rows <= STRIPES => Ok(rows == STRIPES),
        rows => Err(StoreError::Unfit(format!(
            "fencelock_stripes has {rows} rows; delete those that are not numbered 0 to {}",
            STRIPES - 1
        ))
        .into()),
    }
}

pub(crate) async fn is_complete(connection: &mut Connection) -> Result<bool, Failure> {
    match connection.login_request(&completeness_queries()).await {
        Err(failure) if failure.is_missing_table() => Ok(false),
        other => parse_is_complete(&other?),
    }
}

/// Adds what is missing. Any number of clients may do so at once.
pub(crate) async fn create(connection: &mut Connection) -> Result<(), Failure> {
    let stripes = list((0..STRIPES).map(|stripe| format!("({stripe})")));
    let fill = format!("INSERT IGNORE INTO fencelock_stripes (stripe) VALUES {stripes}");
    // Probe first: `IF NOT EXISTS` needs the right to create even when there is nothing to create.
    match connection.login_request(&format!("{PROBE}, fencelock_marker")).await {
        Err(failure) if failure.is_missing_table() => {
            connection.login_request(DDL.trim_end()).await?
        }
        other => other?,
    };
    connection.login_request(&fill).await?;
    is_complete(connection).await.map(drop)
}
