//! The features through the async API.

use std::future::{pending, ready};
use std::sync::Arc;

use anyhow::Result;
use fencelock::{Guard, Locks, Owner};
use futures_util::future::try_join_all;
use tokio::task::yield_now;

use super::stage::{COOLDOWN, Close, Crowd, Feature, SLOTS, Stage};

struct Client {
    locks: Locks,
    owner: Owner,
    /// The name that the owner holds. Taking it also warms the client up.
    owned: (String, Guard),
}

pub(super) async fn start(url: &str, stage: &Arc<Stage>, crowd: &mut Crowd) -> Result<Close> {
    let connect = async |_| {
        let locks = fencelock::connect(url).await?;
        let (owner, name) = (locks.owner(), stage.fresh_name());
        let guard = owner.lock(&name).await?;
        anyhow::Ok(Arc::new(Client { locks, owner, owned: (name, guard) }))
    };
    let clients = try_join_all((0..stage.case.clients).map(connect)).await?;
    for client in clients.iter().cycle().take(stage.case.tasks()) {
        let (client, stage) = (client.clone(), stage.clone());
        crowd.spawn(async move {
            drop(stage.gate.read().await);
            while stage.goes_on() {
                operate(&client, &stage).await?;
                stage.count();
            }
            Ok(())
        });
    }
    Ok(Box::pin(async move {
        try_join_all(clients.iter().map(|client| client.locks.close())).await?;
        Ok(())
    }))
}

async fn operate(Client { locks, owner, owned }: &Client, stage: &Stage) -> Result<()> {
    let (name, work) = (&stage.name, |_| stage.section.during(stage.room(), yield_now()));
    match stage.feature {
        Feature::Fresh => locks.lock(stage.fresh_name()).run(work).await,
        Feature::Lock => locks.lock(name).run(work).await,
        Feature::TryLock => locks.try_lock(name).run(work).await.map(drop),
        Feature::Shared => locks.lock(name).shared().run(work).await,
        Feature::Slots => locks.lock(name).slots(SLOTS).run(work).await,
        Feature::LockAll => locks.lock_all(stage.names()).run(work).await,
        Feature::Reentry => owner.lock(&owned.0).run(work).await,
        Feature::SingleFlight => {
            let look = stage.look();
            let load = |held| async { work(held).await.map(|()| stage.load()) };
            locks.lock(name).single_flight(|| ready(look()), load).await
        }
        Feature::Cooldown => locks.lock(name).cooldown(COOLDOWN).run(work).await.map(drop),
        Feature::Lead => {
            let lead = locks.lock(name).lead(pending::<()>(), |term| work((*term).clone()));
            lead.await.map(drop)
        }
        Feature::Inspect => stage.found(locks.inspect(name).await?.holders.len()),
        Feature::List => stage.found(locks.list(name).await?.len()),
    }
}
