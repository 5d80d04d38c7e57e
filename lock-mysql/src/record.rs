//! Reads and writes a prefix's [`EpochRecord`].
//!
//! The record is the prefix's reserved row among the claims. A copy among the stamps keeps the token
//! offset and the longest lease when the claims are erased. A second copy, which is among the claims
//! but not under the prefix, shows that the prefix was in use when all of its rows are deleted.

use lock_core::Config;
use lock_core::store::EpochRecord;

use crate::connection::{Connection, Reply};
use crate::failure::Failure;
use crate::marker::SoundTables;
use crate::reserved_row::{self, NAME, NEVER};
use crate::sql::{BY_NAME, NOW, text};

/// The word by which a record names its server. It changes with each loss of data and each restart.
pub(crate) fn server_id(tables: SoundTables) -> String {
    format!("{}-{}", tables.marker_since, tables.claims.server_start)
}

/// The texts that the store has for one prefix.
#[derive(Clone, PartialEq)]
pub(crate) struct StoredRecord {
    original: Option<Vec<u8>>,
    copy: Option<Vec<u8>>,
}

impl StoredRecord {
    /// The two columns that [`Self::from_reply`] reads.
    pub(crate) fn columns(config: &Config) -> String {
        let prefix = text(config.prefix());
        let copy = format!("SELECT SUBSTRING(MAX(name), 2) {}", find_copy(&prefix));
        let second_copy = format!(
            "SELECT CAST(label AS BINARY) FROM {BY_NAME} WHERE prefix = {NAME} AND name = {}",
            second_copy_name(&prefix)
        );
        format!("{}, COALESCE(({copy}), ({second_copy}))", reserved_row::text(&prefix))
    }

    pub(crate) fn from_reply(reply: &Reply) -> Result<Self, Failure> {
        Ok(Self { original: reply.value(0)?, copy: reply.value(1)? })
    }

    /// The record, or else its copy.
    pub(crate) fn parse(&self) -> Option<EpochRecord> {
        parse(self.original.as_deref()).or_else(|| parse(self.copy.as_deref()))
    }

    /// Whether the prefix's rows have been deleted since the marker of `tables` was written.
    pub(crate) fn was_deleted(&self, tables: SoundTables) -> bool {
        let names_marker =
            |copy: EpochRecord| copy.server().starts_with(&format!("{}-", tables.marker_since));
        parse(self.original.as_deref()).is_none() && self.parse().is_some_and(names_marker)
    }

    /// Makes `record` the stored one, and returns an SQL condition that is true while it stays so.
    ///
    /// It returns `None` if the store has changed since it was read.
    pub(crate) async fn save(
        &self,
        record: &EpochRecord,
        tables: SoundTables,
        connection: &mut Connection,
        config: &Config,
    ) -> Result<Option<String>, Failure> {
        let (prefix, new) = (text(config.prefix()), text(record.to_string()));
        let is_stored = |literal: &str| format!("{} = {literal}", reserved_row::text(&prefix));
        let write = match &self.original {
            Some(old) if parse(Some(old)).as_ref() == Some(record) => {
                return Ok(Some(is_stored(&text(old))));
            }
            Some(old) => format!(
                "UPDATE {BY_NAME} SET label = {new} WHERE {} AND CAST(label AS BINARY) = {}",
                reserved_row::key(&prefix),
                text(old)
            ),
            // In a table that has just been emptied, the record would prove what is not true.
            None => format!(
                "INSERT IGNORE {} {}",
                reserved_row::values(&prefix, &new),
                tables.if_table_row()
            ),
        };
        let statements = [
            write,
            "SET @written = ROW_COUNT()".into(),
            format!("DELETE {} AND @written > 0", find_copy(&prefix)),
            format!(
                "INSERT INTO fencelock_stamps (prefix, name, stamped_at, expires_at) \
                 SELECT {prefix}, CONCAT({NAME}, {new}), {NOW}, {NEVER} FROM DUAL WHERE @written > 0"
            ),
            format!(
                "REPLACE {} FROM DUAL WHERE @written > 0",
                reserved_row::named_values(NAME, &second_copy_name(&prefix), &new)
            ),
        ];
        Ok(connection.compare_and_set(&statements, config).await?.then(|| is_stored(&new)))
    }
}

/// A stamp has no column for text, so the copy is in its name, after the reserved byte.
fn find_copy(prefix: &str) -> String {
    format!("FROM fencelock_stamps WHERE prefix = {prefix} AND name > {NAME}")
}

fn second_copy_name(prefix: &str) -> String {
    format!("CONCAT(x'ffff', {prefix})")
}

fn parse(text: Option<&[u8]>) -> Option<EpochRecord> {
    EpochRecord::parse(str::from_utf8(text?).ok()?)
}
