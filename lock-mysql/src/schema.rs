//! Checks and creates the tables.

use lock_core::store::StoreError;

use crate::failure::Failure;
use crate::session::{Reply, Session};
use crate::sql::list;
use crate::stripes::STRIPES;

pub(crate) const DDL: &str = include_str!("schema.sql");

/// Fails if a table is missing, and otherwise counts the stripes.
///
/// For a bare `COUNT(*)` MySQL starts a parallel scan, which takes seconds on busy cores.
const PROBE: &str = "SELECT IFNULL(SUM(1), 0), (SELECT 1 FROM fencelock_claims LIMIT 0), \
    (SELECT 1 FROM fencelock_stamps LIMIT 0) FROM fencelock_stripes";

const OTHER_ENGINES: &str = "SELECT GROUP_CONCAT(table_name) FROM information_schema.tables \
    WHERE table_schema = DATABASE() AND engine <> 'InnoDB' \
    AND table_name IN ('fencelock_claims', 'fencelock_stripes')";

/// The statements whose replies [`shows_whole`] reads.
pub(crate) fn survey() -> String {
    format!("{PROBE}; {OTHER_ENGINES}")
}

/// Whether the stripes and the tables beside the marker's are all there.
pub(crate) fn shows_whole(survey: &[Reply]) -> Result<bool, Failure> {
    let [stripes, others] = survey else { return Ok(false) };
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

pub(crate) async fn is_whole(session: &mut Session) -> Result<bool, Failure> {
    match session.request(&survey()).await {
        Err(failure) if failure.is_missing_table() => Ok(false),
        other => shows_whole(&other?),
    }
}

/// Adds what is missing. Any number of clients may do so at once.
pub(crate) async fn create(session: &mut Session) -> Result<(), Failure> {
    let stripes = list((0..STRIPES).map(|stripe| format!("({stripe})")));
    let fill = format!("INSERT IGNORE INTO fencelock_stripes (stripe) VALUES {stripes}");
    // `IF NOT EXISTS` takes the right to create even when there is nothing to create.
    match session.query(format!("{PROBE}, fencelock_marker")).await {
        Err(failure) if failure.is_missing_table() => session.query(DDL.trim_end()).await?,
        other => other?,
    };
    session.query(fill).await?;
    is_whole(session).await.map(drop)
}
