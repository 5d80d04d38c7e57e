//! What the cases share: a file of their own, and short ways to ask it things.

use std::ops::Deref;

use lock_core::store::{Claim, ClaimId, Op, State, StoreError};
use lock_core::{DistributedLock, Mode};
use lock_tests::servers::sqlite::{Single, single};

/// A new file, and the case's turn to use the machine.
pub struct File {
    setup: Single,
    _turn: Box<dyn Send>,
}

impl File {
    pub async fn new() -> Self {
        Self::for_case("").await
    }

    /// A case whose name starts with `load_` runs alone.
    pub async fn for_case(name: &str) -> Self {
        Self { _turn: Box::new(lock_tests::suite::turn(name).await), setup: single().await }
    }
}

impl Deref for File {
    type Target = Single;

    fn deref(&self) -> &Single {
        &self.setup
    }
}

pub fn claim(name: &str) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode: Mode::Exclusive }
}

pub async fn apply(store: &dyn DistributedLock, op: Op) -> Result<State, StoreError> {
    store.apply(&[op]).await.remove(0)
}
