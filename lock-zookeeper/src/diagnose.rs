//! What an operator should know of an ensemble.

use std::time::Duration;

use lock_core::Finding;
use lock_core::store::StoreError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zookeeper_client::{Error, Permission};

use crate::acl::is_world;
use crate::connection::Connection;
use crate::error::{Result, broken};

/// The version is only nice to know, so a silent server must not use up the call's time.
const SRVR_TIMEOUT: Duration = Duration::from_millis(500);

impl Connection {
    pub(crate) async fn diagnose(&self) -> Result<Vec<Finding>> {
        let eviction = "none: ZooKeeper removes a claim only when its session ends";
        Ok(vec![
            self.version().await,
            self.rights().await?,
            Finding { topic: "eviction", found: eviction.into(), fix: None },
            self.replication().await?,
            self.negotiated_lease(),
        ])
    }

    /// The client protocol does not tell the version. The `srvr` command does, where it is allowed.
    async fn version(&self) -> Finding {
        let ask = async {
            self.settings.tls.is_none().then_some(())?;
            let mut stream = TcpStream::connect(&self.server).await.ok()?;
            stream.write_all(b"srvr").await.ok()?;
            let mut reply = String::new();
            stream.take(4096).read_to_string(&mut reply).await.ok()?;
            let version = reply.strip_prefix("Zookeeper version: ")?;
            Some(
                version.chars().take_while(|c| c.is_ascii_digit() || *c == '.').collect::<String>(),
            )
        };
        let version = timeout(SRVR_TIMEOUT, ask).await.ok().flatten();
        let is_old =
            self.client.list_ephemerals("/").await.is_err_and(|e| e == Error::Unimplemented);
        let unknown = if is_old { "before 3.6" } else { "3.6 or later" };
        Finding {
            topic: "version",
            found: format!("ZooKeeper {}", version.as_deref().unwrap_or(unknown)),
            fix: is_old.then(|| "upgrade to ZooKeeper 3.6 or later".into()),
        }
    }

    async fn rights(&self) -> Result<Finding> {
        let locks = &self.settings.layout.locks;
        let tried = async {
            self.check_rights().await?;
            self.now().await
        };
        let is_open =
            self.acl().iter().any(|to| is_world(to) && to.permission().has(Permission::DELETE));
        let (found, fix) = match tried.await {
            Ok(_) if is_open => {
                (format!("enough; any client may delete claims under {locks:?}"), None)
            }
            Ok(_) => (format!("enough; an ACL guards the claims under {locks:?}"), None),
            Err(StoreError::Denied(cause)) => {
                let clock = &self.settings.layout.clock;
                (cause, Some(format!("create {locks:?} and {clock:?}, with cdrwa for this user")))
            }
            Err(error) => return Err(error),
        };
        Ok(Finding { topic: "rights", found, fix })
    }

    async fn replication(&self) -> Result<Finding> {
        let voters = match self.client.get_config().await {
            Ok((members, _)) => {
                Some(String::from_utf8_lossy(&members).matches(":participant").count())
            }
            Err(Error::NoAuth | Error::NoNode) => None,
            Err(error) => return Err(broken(error)),
        };
        let (found, fix) = match voters {
            None => ("unknown: /zookeeper/config may not be read".into(), None),
            Some(0 | 1) => ("one server: locks wait while it is down".into(), None),
            Some(2) => ("2 voting servers, and both must be up".into(), Some("add a third")),
            Some(voters) => (
                format!("{voters} voting servers, and {} in the URL", self.settings.servers.len()),
                (self.settings.servers.len() == 1).then_some(
                    "list every server in the URL, unless that name stands for them all",
                ),
            ),
        };
        Ok(Finding { topic: "replication", found, fix: fix.map(String::from) })
    }

    fn negotiated_lease(&self) -> Finding {
        let (asked, given) = (self.settings.config.lease(), self.lease());
        let limit = if given < asked { "maxSessionTimeout" } else { "minSessionTimeout" };
        Finding {
            topic: "lease",
            found: format!("the server gives a session timeout of {given:?} for lease={asked:?}"),
            fix: (given != asked).then(|| {
                format!(
                    "set lease={}ms, or change the server's tickTime or {limit}",
                    given.as_millis()
                )
            }),
        }
    }
}
