//! The primitives through the async API.

use std::future::{pending, ready};
use std::sync::Arc;

use anyhow::Result;
use fencelock::{Locks, Owner};
use tokio::task::{JoinSet, yield_now};

use super::{COOLDOWN, Primitive, SLOTS, Stage};

/// The microseconds per operation.
pub(super) async fn contend(url: &str, stage: Stage, crowd: usize) -> Result<f64> {
    let (locks, stage) = (fencelock::connect(url).await?, Arc::new(stage));
    let owner = locks.owner();
    // For the other primitives, this only warms the client up.
    let outer = owner.lock(&stage.name).await?;
    if stage.primitive != Primitive::Reentry {
        outer.release().await?;
    }
    let task = |_| {
        let (locks, owner, stage) = (locks.clone(), owner.clone(), stage.clone());
        async move {
            let mut operations = 0;
            while stage.goes_on(operations) {
                operate(&locks, &owner, &stage).await?;
                operations += 1;
            }
            anyhow::Ok(operations)
        }
    };
    let tasks: JoinSet<_> = (0..crowd).map(task).collect();
    let micros = stage.micros_per(tasks.join_all().await.into_iter().sum::<Result<_>>()?);
    locks.close().await?;
    Ok(micros)
}

async fn operate(locks: &Locks, owner: &Owner, stage: &Stage) -> Result<()> {
    let (name, work) = (&stage.name, |_| stage.section.during(stage.room(), yield_now()));
    match stage.primitive {
        Primitive::Lock => locks.lock(name).run(work).await,
        Primitive::Shared => locks.lock(name).shared().run(work).await,
        Primitive::Slots => locks.lock(name).slots(SLOTS).run(work).await,
        Primitive::LockAll => locks.lock_all(stage.names()).run(work).await,
        Primitive::Reentry => owner.lock(name).run(work).await,
        Primitive::SingleFlight => {
            let look = stage.look();
            let load = |held| async { work(held).await.map(|()| stage.load()) };
            locks.lock(name).single_flight(|| ready(look()), load).await
        }
        Primitive::Cooldown => locks.lock(name).cooldown(COOLDOWN).run(work).await.map(drop),
        Primitive::Lead => {
            let lead = locks.lock(name).lead(pending::<()>(), |term| work((*term).clone()));
            lead.await.map(drop)
        }
    }
}
