//! What an operator should know of the server.

use lock_core::store::StoreError;
use lock_core::{Finding, Safety};
use lock_sql::findings::{fine, wrong};
use lock_sql::pool::Purpose;

use crate::client::{Client, Needs};
use crate::connection::decode;
use crate::failure::RIGHTS;
use crate::listener;

/// The version, the rights that the user lacks, and the number of replicas.
const SERVER: &str = "SELECT current_setting('server_version'), \
    (SELECT string_agg(needed || ' on ' || name, ', ') FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) needed, \
       unnest('{fencelock_claims,fencelock_stamps,fencelock_epochs,fencelock_marker,fencelock_tokens}'::text[]) name \
     WHERE has_table_privilege(to_regclass(name), needed) IS NOT TRUE AND (name <> 'fencelock_tokens' OR needed IN ('SELECT', 'UPDATE'))), \
    (SELECT count(*) FROM pg_stat_replication)";

/// Whatever has kept dead rows from vacuum for over a minute, or else for 100,000 transactions:
/// the server tells few users when another user's transaction began.
const OLDEST: &str = "SELECT format('%s has held it back for %s transactions', who, age) FROM ( \
      SELECT format('the session %s of %s', pid, usename), greatest(age(backend_xmin), age(backend_xid)), xact_start \
      FROM pg_stat_activity WHERE usename IS NOT NULL AND (datname IS NULL OR datname = current_database()) \
      UNION ALL SELECT 'the prepared transaction ' || gid, age(transaction), prepared FROM pg_prepared_xacts WHERE database = current_database() \
      UNION ALL SELECT 'the replication slot ' || slot_name, age(xmin), NULL FROM pg_replication_slots \
    ) holding (who, age, began) WHERE age > 0 AND coalesce(began < now() - interval '1 min', age > 100000) ORDER BY age DESC LIMIT 1";

const VACUUM_FIX: &str =
    "end it, or give fencelock a server of its own; until then released locks take up disk space";

pub(crate) async fn findings(client: &Client) -> Result<Vec<Finding>, StoreError> {
    let check = client.check(Purpose::Query).await;
    // The finding on rights says more than that error would.
    if let Err(error) = &check
        && !matches!(error, StoreError::Denied(_))
    {
        return Err(error.clone());
    }
    let ask = async |sql| client.request(Purpose::Query, Needs::Nothing, sql).await;
    let (server, oldest) = (decode(&ask(SERVER).await?.0)?.pop(), ask(OLDEST).await?.0);
    let (version, lacking, replicas): (String, Option<String>, i64) = server.unwrap_or_default();
    let rights = match lacking {
        Some(lacking) => wrong("rights", &format!("the user lacks {lacking}"), RIGHTS),
        None => fine("rights", "the user can read and write the tables and the sequence"),
    };
    let vacuum = match decode::<(String,)>(&oldest)?.pop() {
        Some((found,)) => wrong("vacuum", &found, VACUUM_FIX),
        None => fine("vacuum", "no old transaction is holding it back"),
    };
    let pooler = match listener::probe(client).await {
        Ok(Some(_)) => "no transaction pooler: notifications arrive, and wake the waiters",
        Ok(None) => "notifications do not arrive, as behind a transaction pooler, so waiters poll",
        Err(error) => &format!("waiters poll, since the client cannot listen: {error}"),
    };
    let after_loss = match client.config().safety() {
        Safety::Strict => "the store grants nothing for max_lease",
        Safety::Relaxed => "safety=relaxed can grant a lock twice",
    };
    let replication =
        format!("connected replicas: {replicas}; after a promotion or a crash {after_loss}");
    let version = fine("version", &format!("PostgreSQL {version}"));
    let mut findings =
        vec![version, rights, fine("pooler", pooler), fine("replication", &replication), vacuum];
    findings.extend(check.map(|check| check.record.lease_finding(client.config())));
    Ok(findings)
}
