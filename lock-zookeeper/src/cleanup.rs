//! Removes the nodes that nobody will withdraw.

use std::sync::Arc;

use foldhash::HashSet;
use lock_core::store::{Moment, State};
use tokio::time::sleep;
use zookeeper_client::Error;

use crate::change::Change;
use crate::connection::Connection;
use crate::error::{Result, at, broken};
use crate::multi::{Outcome, Packing, Step, Write};
use crate::view::{Node, Own};

impl Connection {
    /// The heartbeat keeps all of a session's nodes, so the client itself must remove those that
    /// are no longer renewed.
    pub(crate) async fn expire(&self) -> Result<()> {
        loop {
            sleep(self.lease() / 8).await;
            let now = Moment::now();
            self.discard(|_, _, own| own.expires <= now).await?;
        }
    }

    /// Removes the parents of `names` that are empty. Only the server knows which those are.
    pub(crate) async fn vacate(&self, mut names: Vec<Arc<str>>) -> Result<()> {
        {
            let book = self.book()?;
            names.retain(|name| !book.views.contains_key(name));
        }
        names.sort_unstable();
        names.dedup();
        self.delete(names.iter().map(|name| self.settings.layout.queue(name))).await.map(drop)
    }

    /// Removes the claims for which `such` holds.
    pub(crate) async fn discard(&self, such: impl FnMut(&str, &Node, &Own) -> bool) -> Result<()> {
        let changes: Vec<Change> = {
            let mut book = self.book()?;
            let claims = book.select(such);
            let leave = |claim| self.leave(&mut book, claim, 0, Ok(State::Gone));
            claims.iter().filter_map(leave).collect()
        };
        let names: Vec<Arc<str>> = changes.iter().map(|change| change.claim.name.clone()).collect();
        self.carry_out(changes, Packing::Together).await?;
        self.attend(&mut *self.book()?, &names);
        self.vacate(names).await
    }

    /// Makes the book and the server agree again, whatever became of the requests that were out.
    pub(crate) async fn reconcile(&self) -> Result<()> {
        // Once this is committed, so is all that the last connection sent, if it ever will be.
        self.confirm().await?;
        let layout = &self.settings.layout;
        let paths = self.client.list_ephemerals("/").await.map_err(broken)?;
        let mut strays: HashSet<String> = paths.into_iter().collect();
        let now = Moment::now();
        self.discard(|name, node, own| {
            !strays.remove(&layout.node(name, &node.child))
                || !own.is_accepted
                || own.expires <= now
        })
        .await?;
        for (path, outcome) in strays.iter().zip(self.delete(strays.iter().cloned()).await?) {
            match outcome {
                Ok(_) | Err(Error::NoNode) => {}
                Err(error) => return Err(at(path, error)),
            }
        }
        let parents = strays.iter().filter_map(|path| Some(path.rsplit_once('/')?.0));
        let parents: HashSet<&str> = parents.collect();
        self.delete(parents.into_iter().map(String::from)).await.map(drop)
    }

    async fn delete(&self, paths: impl Iterator<Item = String>) -> Result<Vec<Outcome>> {
        let steps: Vec<Step> = paths.map(|path| vec![Write::Delete(path, None)]).collect();
        self.commit(&steps, Packing::Together).await
    }
}
