//! What an operator should know of an ensemble.

use std::time::Duration;

use lock_core::Finding;
use lock_core::store::StoreError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zookeeper_client::{Error, Permission};

use crate::error::{Result, request_error};
use crate::nodes::{NodeClient, check_rights, is_world, server_time};

/// The version is only nice to know, so a silent server must not use up the call's time.
const SRVR_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) async fn diagnose(nodes: &NodeClient) -> Result<Vec<Finding>> {
    let eviction = "none: ZooKeeper removes a claim only when its session ends";
    Ok(vec![
        version(nodes).await,
        rights(nodes).await?,
        Finding { topic: "eviction", found: eviction.into(), fix: None },
        replication(nodes).await?,
        negotiated_lease(nodes),
    ])
}

/// The client protocol does not tell the version. The `srvr` command does, where it is allowed.
async fn version(nodes: &NodeClient) -> Finding {
    let ask = async {
        nodes.settings.tls.is_none().then_some(())?;
        let mut stream = TcpStream::connect(&nodes.server).await.ok()?;
        stream.write_all(b"srvr").await.ok()?;
        let mut reply = String::new();
        stream.take(4096).read_to_string(&mut reply).await.ok()?;
        let version = reply.strip_prefix("Zookeeper version: ")?;
        Some(version.chars().take_while(|c| c.is_ascii_digit() || *c == '.').collect::<String>())
    };
    let version = timeout(SRVR_TIMEOUT, ask).await.ok().flatten();
    let found = format!("ZooKeeper {}", version.as_deref().unwrap_or("3.6 or later"));
    Finding { topic: "version", found, fix: None }
}

async fn rights(nodes: &NodeClient) -> Result<Finding> {
    let locks = &nodes.settings.layout.locks;
    let tried = async {
        check_rights(nodes).await?;
        server_time(nodes).await
    };
    let is_open =
        nodes.acl().iter().any(|to| is_world(to) && to.permission().has(Permission::DELETE));
    let (found, fix) = match tried.await {
        Ok(_) if is_open => (format!("enough; any client may delete claims under {locks:?}"), None),
        Ok(_) => (format!("enough; an ACL guards the claims under {locks:?}"), None),
        Err(StoreError::Denied(cause)) => {
            let clock = &nodes.settings.layout.clock;
            (cause, Some(format!("create {locks:?} and {clock:?}, with cdrwa for this user")))
        }
        Err(error) => return Err(error),
    };
    Ok(Finding { topic: "rights", found, fix })
}

async fn replication(nodes: &NodeClient) -> Result<Finding> {
    let voters = match nodes.driver.get_config().await {
        Ok((members, _)) => Some(String::from_utf8_lossy(&members).matches(":participant").count()),
        Err(Error::NoAuth | Error::NoNode) => None,
        Err(error) => return Err(request_error(error)),
    };
    let (found, fix) = match voters {
        None => ("unknown: /zookeeper/config may not be read".into(), None),
        Some(0 | 1) => ("one server: locks wait while it is down".into(), None),
        Some(2) => ("2 voting servers, and both must be up".into(), Some("add a third")),
        Some(voters) => (
            format!("{voters} voting servers, and {} in the URL", nodes.settings.servers.len()),
            (nodes.settings.servers.len() == 1)
                .then_some("list every server in the URL, unless that name stands for them all"),
        ),
    };
    Ok(Finding { topic: "replication", found, fix: fix.map(String::from) })
}

fn negotiated_lease(nodes: &NodeClient) -> Finding {
    let (asked, given) = (nodes.settings.config.lease(), nodes.session_timeout());
    let limit = if given < asked { "maxSessionTimeout" } else { "minSessionTimeout" };
    Finding {
        topic: "lease",
        found: format!("the server gives a session timeout of {given:?} for lease={asked:?}"),
        fix: (given != asked).then(|| {
            format!("set lease={}ms, or change the server's tickTime or {limit}", given.as_millis())
        }),
    }
}
