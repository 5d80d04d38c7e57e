//! What an operator should know of the servers.

use futures_util::future::try_join_all;
use lock_core::Finding;
use lock_core::store::StoreError;
use redis::{InfoDict, ProtocolVersion};

use crate::client::Client;
use crate::connection::Connection;
use crate::error::parse;
use crate::server_check::node_timeout;
use crate::settings::{Kind, Settings};
use crate::topology::Primary;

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
    let mut findings = match parse(connection.request(redis::cmd("INFO")).await?) {
        Ok(info) => {
            vec![version(&info), eviction(&info), replication(&connection, settings, &info).await?]
        }
        Err(StoreError::Denied(cause)) if cause.contains("NOPERM") => {
            vec![finding("version", "unknown".into(), Some("give the user +info"))]
        }
        Err(error) => return Err(error),
    };
    match client.check_server(primary, &connection).await {
        Ok(check) => {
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
    connection: &Connection,
    settings: &Settings,
    info: &InfoDict,
) -> Result<Finding, StoreError> {
    if text(info, "role") != "master" {
        return Ok(finding("replication", "a replica".into(), Some("name the primary")));
    }
    let replicas: u32 = info.get("connected_slaves").unwrap_or_default();
    let mut found = format!("a primary with {replicas} replicas");
    let mut fix = None;
    match settings.kind {
        Kind::Single | Kind::Unix if replicas > 0 => {
            found += "; a failover must stop it before it promotes one";
        }
        Kind::Single | Kind::Unix => {}
        Kind::Sentinel => found += ", which the sentinels name",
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

fn version(info: &InfoDict) -> Finding {
    let redis = text(info, "redis_version");
    let major = redis.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let found = match info.get::<String>("valkey_version") {
        Some(valkey) => format!("Valkey {valkey}"),
        None => format!("Redis {redis}"),
    };
    finding("version", found, (major < Some(7)).then_some("upgrade to Redis 7 or later"))
}

fn eviction(info: &InfoDict) -> Finding {
    let (limit, policy) = (text(info, "maxmemory"), text(info, "maxmemory_policy"));
    let fix = (limit != "0" && policy != "noeviction")
        .then_some("set maxmemory-policy to noeviction, or accept the risk with safety=relaxed");
    finding("eviction", format!("maxmemory {limit}, maxmemory-policy {policy}"), fix)
}

fn text(info: &InfoDict, field: &str) -> String {
    info.get(field).unwrap_or_default()
}

fn finding(topic: &'static str, found: String, fix: Option<&str>) -> Finding {
    Finding { topic, found, fix: fix.map(String::from) }
}
