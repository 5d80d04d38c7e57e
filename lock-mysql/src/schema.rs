//! Creates the tables, and asks the server about them.

use lock_core::store::StoreError;

use crate::connection::{Connection, Reply};
use crate::failure::Failure;
use crate::sql::DDL;

pub(crate) const CLAIMS: &str = "fencelock_claims";
pub(crate) const MARKER: &str = "fencelock_marker";
pub(crate) const STRIPES: &str = "fencelock_stripes";

/// Lists those of the four tables that exist.
pub(crate) const TABLE_NAMES: &str = "SELECT table_name FROM information_schema.tables \
    WHERE table_schema = DATABASE() AND table_name IN \
    ('fencelock_claims', 'fencelock_stamps', 'fencelock_stripes', 'fencelock_marker') ORDER BY 1";

/// The statement whose reply [`parse_creation`] reads. Any right on the table is enough for it.
pub(crate) fn creation_query(table: &str) -> String {
    format!(
        "SELECT IFNULL(TIMESTAMPDIFF(SECOND, '1970-01-01', create_time), 0), engine, table_name \
         FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '{table}'"
    )
}

/// When the table was created, in seconds since 1970. It fails if the table cannot keep locks.
pub(crate) fn parse_creation(reply: &Reply) -> Result<i64, Failure> {
    if reply.rows.is_empty() {
        return Err(Failure::unavailable("one of its tables has just been dropped"));
    }
    if reply.value::<Option<&str>>(1)?.is_some_and(|engine| engine != "InnoDB") {
        let table: &str = reply.value(2)?;
        let fix = format!("locks need transactions; run ALTER TABLE {table} ENGINE=InnoDB");
        return Err(StoreError::Unfit(fix).into());
    }
    reply.value(0)
}

/// Adds the tables that are missing, and runs `add_marker` as soon as the marker's table exists.
pub(crate) async fn create(connection: &mut Connection, add_marker: &str) -> Result<(), Failure> {
    // The marker's table is the last in the file.
    let mut statements: Vec<&str> = DDL.split_terminator(";\n").collect();
    statements.reverse();
    statements.insert(1, add_marker);
    connection.login_request(&statements.join(";")).await.map(drop)
}
