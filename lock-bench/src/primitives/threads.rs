//! The primitives through the blocking API.

use std::sync::RwLock;
use std::sync::atomic::AtomicBool;
use std::thread;

use anyhow::{Result, anyhow};
use fencelock::blocking::{Locks, Owner};

use super::{COOLDOWN, Primitive, SLOTS, Stage};

/// The microseconds per operation.
pub(super) fn contend(url: &str, stage: &Stage, crowd: usize) -> Result<f64> {
    let locks = fencelock::blocking::connect(url)?;
    let owner = locks.owner();
    // For the other primitives, this only warms the client up.
    let outer = owner.lock(&stage.name).acquire()?;
    if stage.primitive != Primitive::Reentry {
        outer.release()?;
    }
    // It keeps the start of the threads off the clock. Unlike a barrier, it opens if one fails to start.
    let gate = RwLock::new(());
    let contender = || {
        drop(gate.read());
        let mut operations = 0;
        while stage.goes_on(operations) {
            operate(&locks, &owner, stage)?;
            operations += 1;
        }
        anyhow::Ok(operations)
    };
    let operations = thread::scope(|scope| {
        let closed = gate.write();
        let threads = (0..crowd).map(|_| thread::Builder::new().spawn_scoped(scope, contender));
        let threads: Vec<_> = threads.collect::<Result<_, _>>()?;
        drop(closed);
        let ends = threads.into_iter().map(|thread| thread.join());
        ends.map(|end| end.map_err(|_| anyhow!("a contender panicked"))?).sum::<Result<u64>>()
    })?;
    let micros = stage.micros_per(operations);
    locks.close()?;
    Ok(micros)
}

fn operate(locks: &Locks, owner: &Owner, stage: &Stage) -> Result<()> {
    let name = &stage.name;
    let work = |_| stage.section.enter(stage.room()).map(|_inside| thread::yield_now());
    match stage.primitive {
        Primitive::Lock => locks.lock(name).run(work),
        Primitive::Shared => locks.lock(name).shared().run(work),
        Primitive::Slots => locks.lock(name).slots(SLOTS).run(work),
        Primitive::LockAll => locks.lock_all(stage.names()).run(work),
        Primitive::Reentry => owner.lock(name).run(work),
        Primitive::SingleFlight => {
            locks.lock(name).single_flight(stage.look(), |held| work(held).map(|()| stage.load()))
        }
        Primitive::Cooldown => locks.lock(name).cooldown(COOLDOWN).run(work).map(drop),
        Primitive::Lead => locks.lock(name).lead(&AtomicBool::new(false), work).map(drop),
    }
}
