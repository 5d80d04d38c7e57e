//! The features through the blocking API.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::yield_now;

use anyhow::Result;
use fencelock::blocking::{Guard, Locks, Owner};
use tokio::task::block_in_place;

use super::stage::{COOLDOWN, Close, Crowd, Feature, SLOTS, Stage};

struct Client {
    locks: Locks,
    owner: Owner,
    /// The name that the owner holds. Taking it also warms the client up.
    owned: (String, Guard),
}

pub(super) fn start(url: &str, stage: &Arc<Stage>, crowd: &mut Crowd) -> Result<Close> {
    let connect = |_| {
        let locks = fencelock::blocking::connect(url)?;
        let (owner, name) = (locks.owner(), stage.fresh_name());
        let guard = owner.lock(&name).acquire()?;
        anyhow::Ok(Arc::new(Client { locks, owner, owned: (name, guard) }))
    };
    let clients: Vec<_> =
        block_in_place(|| (0..stage.case.clients).map(connect).collect::<Result<_>>())?;
    for client in clients.iter().cycle().take(stage.case.tasks()) {
        let (client, stage) = (client.clone(), stage.clone());
        crowd.spawn_blocking(move || {
            drop(stage.gate.blocking_read());
            while stage.goes_on() {
                operate(&client, &stage)?;
                stage.count();
            }
            Ok(())
        });
    }
    Ok(Box::pin(async move {
        Ok(block_in_place(|| clients.into_iter().try_for_each(|client| client.locks.close()))?)
    }))
}

fn operate(Client { locks, owner, owned }: &Client, stage: &Stage) -> Result<()> {
    let name = &stage.name;
    let work = |_| stage.section.enter(stage.room()).map(|_inside| yield_now());
    match stage.feature {
        Feature::Fresh => locks.lock(stage.fresh_name()).run(work),
        Feature::Lock => locks.lock(name).run(work),
        Feature::TryLock => locks.try_lock(name).run(work).map(drop),
        Feature::Shared => locks.lock(name).shared().run(work),
        Feature::Slots => locks.lock(name).slots(SLOTS).run(work),
        Feature::LockAll => locks.lock_all(stage.names()).run(work),
        Feature::Reentry => owner.lock(&owned.0).run(work),
        Feature::SingleFlight => {
            locks.lock(name).single_flight(stage.look(), |held| work(held).map(|()| stage.load()))
        }
        Feature::Cooldown => locks.lock(name).cooldown(COOLDOWN).run(work).map(drop),
        Feature::Lead => locks.lock(name).lead(&AtomicBool::new(false), work).map(drop),
        Feature::Inspect => stage.found(locks.inspect(name)?.holders.len()),
        Feature::List => stage.found(locks.list(name)?.len()),
    }
}
