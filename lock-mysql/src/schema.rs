//! Lists and creates the tables.

use crate::connection::Connection;
use crate::failure::Failure;
use crate::sql::DDL;

pub(crate) const CLAIMS: &str = "fencelock_claims";
pub(crate) const MARKER: &str = "fencelock_marker";
pub(crate) const STRIPES: &str = "fencelock_stripes";

/// Lists those of the four tables that exist.
pub(crate) const TABLE_NAMES: &str = "SELECT table_name FROM information_schema.tables \
    WHERE table_schema = DATABASE() AND table_name IN \
    ('fencelock_claims', 'fencelock_stamps', 'fencelock_stripes', 'fencelock_marker') ORDER BY 1";

/// Adds the tables that are missing, and runs `add_marker` as soon as the marker's table exists.
pub(crate) async fn create(connection: &mut Connection, add_marker: &str) -> Result<(), Failure> {
    // The marker's table is the last in the file.
    let mut statements: Vec<&str> = DDL.split_terminator(";\n").collect();
    statements.reverse();
    statements.insert(1, add_marker);
    connection.login_request(&statements.join(";")).await.map(drop)
}
