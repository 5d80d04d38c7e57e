//! The lock of zookeeper-client, laid out as Curator's is, as in its README.

use anyhow::Result;
use async_trait::async_trait;
use fencelock::Config;
use zookeeper_client::{Acls, Client as Session, CreateMode, LockOptions, LockPrefix};

use super::{Client, LEASE, Release};

/// Persistent, so that the server never removes it and no lock pays for making it.
const ROOT: &str = "/bench";

pub(super) async fn connect(url: &str) -> Result<Session> {
    let hosts: Vec<_> = url.parse::<Config>()?.hosts().iter().map(ToString::to_string).collect();
    let session =
        Session::connector().with_session_timeout(LEASE).connect(&hosts.join(",")).await?;
    session.mkdir(ROOT, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
    Ok(session)
}

#[async_trait]
impl Client for Session {
    async fn acquire(&self, name: &str) -> Result<Release> {
        let directory = format!("{ROOT}/{name}");
        let options = LockOptions::new(Acls::anyone_all())
            .with_ancestor_options(CreateMode::Container.with_acls(Acls::anyone_all()))?;
        let lock = self.lock(LockPrefix::new_curator(&directory, "lock-")?, b"", options).await?;
        let (session, path) = (self.clone(), lock.lock_path().to_owned());
        // Its only release is a drop, which cannot be awaited. This sends the same delete, and
        // keeps the drop from sending a second. What is forgotten is one short string.
        std::mem::forget(lock);
        Ok(Box::pin(async move { Ok(session.delete(&path, None).await?) }))
    }
}
