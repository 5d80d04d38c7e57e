//! What an operator should know of the servers.

use futures_util::future::try_join_all;
use lock_core::Finding;
use lock_core::store::StoreError;
use redis::ProtocolVersion;

use crate::client::Client;
use crate::connection::Connection;
use crate::info::{EVICTION_FIX, Info};
use crate::server_check::{ServerCheck, node_timeout};
use crate::settings::{Kind, Settings};
use crate::topology::Primary;

/// A ledger that was created this many milliseconds ago on an evicting server was probably evicted.
const RECENTLY: u64 = 3_600_000;

pub(crate) async fn findings(client: &Client) -> Result<Vec<Finding>, StoreError> {
    let primaries = client.topology.primaries().await?;
    let each = try_join_all(primaries.iter().map(|primary| findings_of(client, primary))).await?;
    let mut findings = Vec::new();
    for finding in each.into_iter().flatten() {
        // The shards of a Cluster mostly agree.
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    Ok(findings)
}

async fn findings_of(client: &Client, primary: &Primary) -> Result<Vec<Finding>, StoreError> {
    let (settings, connection) = (&*client.settings, primary.node.connection().await?);
    let check = client.check_server(primary, &connection, &[]).await;
    let mut findings = match Info::parse(connection.request(redis::cmd("INFO")).await?) {
        Ok(info) => vec![
            version(&info),
            eviction(&info, settings, check.as_deref().ok()),
            replication(primary, &connection, settings, &info).await?,
        ],
        Err(StoreError::Denied(cause)) if cause.contains("NOPERM") => {
            vec![finding("version", "unknown".into(), Some("give the user +info"))]
        }
        Err(error) => return Err(error),
    };
    match check {
        Ok(check) => {
            findings.push(check.record.lease_finding(&settings.config));
            findings.push(rights(settings, check.may_publish && connection.status().is_subscribed));
            if let Err(pause @ StoreError::Paused(_)) = check.takes_new_claims(&settings.config) {
                findings.push(finding("recovery", pause.to_string(), None));
            }
        }
        Err(StoreError::Denied(cause)) => {
            findings.push(finding("rights", cause, Some("give the user what is missing")));
        }
        // The findings above give the reason: an old version, or a replica.
        Err(_) if findings.iter().any(|finding| finding.fix.is_some()) => {}
        Err(error) => return Err(error),
    }
    Ok(findings)
}

fn rights(settings: &Settings, has_pubsub: bool) -> Finding {
    if has_pubsub {
        return finding("rights", "enough for locks, with pub/sub".into(), None);
    }
    if settings.protocol == Some(ProtocolVersion::RESP2) {
        return finding(
            "rights",
            "enough for locks; with protocol=resp2, waiters poll".into(),
            None,
        );
    }
    let acl = settings.keys.acl();
    let fix = format!("give the user +publish +subscribe {acl}, on a server that speaks RESP3");
    finding("rights", "no pub/sub, so waiters poll".into(), Some(&fix))
}

async fn replication(
    primary: &Primary,
    connection: &Connection,
    settings: &Settings,
    info: &Info,
) -> Result<Finding, StoreError> {
    if info.get("role") == "slave" {
        return Ok(finding("replication", "a replica".into(), Some("name the primary")));
    }
    let replicas: u32 = info.get("connected_slaves").parse().unwrap_or_default();
    let mut found = format!("a primary with {replicas} replicas");
    let mut fix = None;
    match settings.kind {
        Kind::Single | Kind::Unix if replicas > 0 => {
            found += "; a failover must stop it before it promotes one";
        }
        Kind::Single | Kind::Unix => {}
        Kind::Sentinel => found += ", which the sentinels name",
        Kind::Cluster if primary.is_only_shard() && replicas > 0 => {
            found += ", in a Cluster of one shard, where a primary that is cut off never stops by itself";
            fix =
                Some("use three shards, or stop the old primary before CLUSTER FAILOVER TAKEOVER");
        }
        Kind::Cluster => match node_timeout(connection, settings).await? {
            Some(timeout) => found += &format!(", and a node timeout of {timeout:?}"),
            None => {
                found += ", and a node timeout that is taken to be the default";
                fix = Some("set node_timeout= to the servers' cluster-node-timeout");
            }
        },
    }
    Ok(finding("replication", found, fix))
}

fn version(info: &Info) -> Finding {
    let redis = info.get("redis_version");
    let numbers: Vec<u32> = redis.split('.').map_while(|number| number.parse().ok()).collect();
    let found = match info.get("valkey_version") {
        "" => format!("Redis {redis}"),
        valkey => format!("Valkey {valkey}"),
    };
    finding("version", found, (numbers < vec![6, 2]).then_some("upgrade to Redis 6.2 or later"))
}

fn eviction(info: &Info, settings: &Settings, check: Option<&ServerCheck>) -> Finding {
    let (limit, policy) = (info.get("maxmemory"), info.get("maxmemory_policy"));
    let found = format!("maxmemory {limit}, maxmemory-policy {policy}");
    let is_recent = |check: &ServerCheck| {
        check.server_time.saturating_sub(check.record.last_possible_loss()) < RECENTLY
    };
    let risk = match info.policy_for_all_keys() {
        Some(_) if settings.kind == Kind::Cluster => "would keep evicting the slots' ledgers",
        Some("allkeys-random") => "evicts the ledger as often as any other key",
        Some(_) if info.has_evicted() && check.is_some_and(is_recent) => {
            "may have evicted the ledger within the last hour"
        }
        _ => return finding("eviction", found, None),
    };
    let found = format!("{found}, which {risk}; that pauses grants and may lose cooldowns");
    finding("eviction", found, Some(EVICTION_FIX))
}

fn finding(topic: &'static str, found: String, fix: Option<&str>) -> Finding {
    Finding { topic, found, fix: fix.map(String::from) }
}
