//! What an operator should know of the server.

use std::time::Duration;

use foldhash::HashMap;
use lock_core::store::StoreError;
use lock_core::{Finding, Safety};
use lock_sql::findings::{fine, wrong};
use sqlx::Row as _;

use crate::failure::Failure;
use crate::pool::{Pool, Purpose};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'log_bin', \
    'sync_binlog', 'binlog_format', 'innodb_flush_log_at_trx_commit', 'wsrep_on', \
    'group_replication_single_primary_mode'); SHOW SESSION STATUS LIKE 'Ssl_version'";

/// A client cannot see how backups are made, so this is advice and never a fault.
const BACKUPS: &str = "give mysqldump --single-transaction; without it, a dump of this database \
    blocks renewals, and held locks are lost";

pub(crate) async fn findings(pool: &Pool) -> Result<Vec<Finding>, Failure> {
    let check = pool.check_server(Purpose::Query, Duration::ZERO).await?;
    let mut variables: HashMap<String, String> = HashMap::default();
    let (replies, _) = pool.get(Purpose::Query).await?.request(VARIABLES).await?;
    for row in replies.iter().flat_map(|reply| &reply.rows) {
        variables.insert(row.try_get_unchecked(0)?, row.try_get_unchecked(1)?);
    }
    let get = |name: &str| variables.get(name).map_or("", String::as_str);
    let tls = Some(get("Ssl_version")).filter(|tls| !tls.is_empty()).unwrap_or("no TLS");
    let is_strict = pool.config.safety() == Safety::Strict;
    let has_log = get("log_bin") == "ON";

    let durability = if get("innodb_flush_log_at_trx_commit") == "1"
        && (!has_log || get("sync_binlog") == "1")
    {
        fine("durability", "a crash loses no commit")
    } else if is_strict {
        fine("durability", "a crash can lose commits; the pause after a restart covers that")
    } else {
        let fix = "set innodb_flush_log_at_trx_commit=1 and sync_binlog=1, or use safety=strict";
        wrong("durability", "a crash can lose commits, and so grant a lock twice", fix)
    };
    let replication = if get("wsrep_on") == "ON"
        || get("group_replication_single_primary_mode") == "OFF"
    {
        wrong("replication", "several servers may take writes", "send all clients to the same one")
    } else if has_log && get("binlog_format") == "STATEMENT" {
        wrong("replication", "replicas replay statements, and can differ", "set binlog_format=ROW")
    } else if is_strict {
        fine("replication", "a promoted replica grants nothing for max_lease")
    } else {
        fine("replication", "under safety=relaxed a promoted replica can grant a lock twice")
    };
    let version = fine("version", &format!("{}, {tls}", get("version")));
    let (leases, backups) = (check.record.lease_finding(&pool.config), fine("backups", BACKUPS));
    Ok(vec![version, rights(pool).await?, durability, replication, leases, backups])
}

/// Checks the rights by running each kind of write with a condition that matches no row.
async fn rights(pool: &Pool) -> Result<Finding, Failure> {
    let writes = |(table, column): (&str, &str)| {
        format!(
            "INSERT IGNORE INTO fencelock_{table} SELECT * FROM fencelock_{table} WHERE FALSE; \
             UPDATE fencelock_{table} SET {column} = {column} WHERE FALSE; \
             DELETE FROM fencelock_{table} WHERE FALSE"
        )
    };
    let tables =
        [("claims", "name"), ("stamps", "name"), ("stripes", "token"), ("marker", "since")];
    match pool.query(&tables.map(writes).join(";")).await.map_err(StoreError::from) {
        Ok(_) => Ok(fine("rights", "the user can read and write all four tables")),
        Err(StoreError::Denied(cause)) => {
            let (found, _) = cause.split_once(';').unwrap_or((&cause, ""));
            Ok(wrong(
                "rights",
                found,
                "grant SELECT, INSERT, UPDATE and DELETE on the fencelock_ tables",
            ))
        }
        Err(error) => Err(error.into()),
    }
}
