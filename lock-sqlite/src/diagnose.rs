//! What an operator should know of the file.

use std::time::Duration;

use lock_core::Finding;

use crate::clock::{duration, wall_micros};
use crate::database::{Database, PATIENCE};
use crate::failure::Result;

/// Earlier versions can damage a file that several processes write to.
const OLDEST_SAFE_VERSION: &[u32] = &[3, 51, 3];

pub(crate) async fn findings(database: &Database) -> Result<Vec<Finding>> {
    // Taking the write lock shows that no other process keeps it.
    const SELECT: &str = "BEGIN IMMEDIATE; COMMIT; SELECT sqlite_version(), last_token FROM state";
    let select =
        database.write(PATIENCE, async |file| Ok(sqlx::query_as(SELECT).fetch_one(file).await?));
    let (version, last_token): (String, i64) = select.await?;
    let lead = duration(last_token.saturating_sub(wall_micros()));
    let fine = |topic, found: &str| Finding { topic, found: found.into(), fix: None };
    Ok(vec![
        version_finding(&version),
        database.file_finding().await?,
        // The file would not have opened otherwise.
        fine("rights", "this user can read and write the file and its directory"),
        fine("replication", "none; only the processes of this host share these locks"),
        clock_finding(lead),
    ])
}

fn version_finding(version: &str) -> Finding {
    let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let fix = (numbers.as_slice() < OLDEST_SAFE_VERSION)
        .then(|| "build with the bundled SQLite, or with version 3.51.3 or later".into());
    Finding { topic: "version", found: format!("SQLite {version}"), fix }
}

/// `lead` is how far the last token is ahead of the wall clock.
fn clock_finding(lead: Duration) -> Finding {
    let (found, fix) = match lead.as_secs() {
        0 => ("tokens follow the wall clock, so they would also rise in a new file".into(), None),
        seconds => (
            format!("the wall clock is {seconds} s behind the last token"),
            Some("correct the clock, or keep the file until the clock has caught up".into()),
        ),
    };
    Finding { topic: "clock", found, fix }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let is_safe = |version| version_finding(version).fix.is_none();
        assert!(["3.51.3", "3.54.1", "3.100.0", "4.0.0"].into_iter().all(is_safe));
        assert!(!["3.51.2", "3.9.0", ""].into_iter().any(is_safe));
    }
}
