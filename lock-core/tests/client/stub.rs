//! A store that keeps nothing.

use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{Claim, Moment, Op, Page, State, StoreError, Target, Wake};
use lock_core::{Config, DistributedLock, Locks, Queue, Token};

pub(crate) const LEASE: Duration = Duration::from_secs(10);

/// A client whose store gives `answer` to each request, or hangs if that is `None`.
pub(crate) fn client(
    answer: impl Fn(&Op) -> Option<Result<State, StoreError>> + Send + Sync + 'static,
) -> Locks {
    Locks::new(Stub { config: "stub://".parse().unwrap(), answer })
}

#[allow(dead_code, reason = "not every test program that includes this file uses it")]
pub(crate) fn grants_everything() -> Locks {
    client(|op| {
        Some(Ok(match op {
            Op::Withdraw(_) => State::Withdrawn,
            _ => State::Held { token: Token::try_from(1_u64).ok()?, until: Moment::now() + LEASE },
        }))
    })
}

struct Stub<F> {
    config: Config,
    answer: F,
}

#[async_trait]
impl<F> DistributedLock for Stub<F>
where
    F: Fn(&Op) -> Option<Result<State, StoreError>> + Send + Sync + 'static,
{
    fn config(&self) -> &Config {
        &self.config
    }

    async fn connect(&self) -> Result<(), StoreError> {
        Err(StoreError::Paused(LEASE))
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        let answers = ops.iter().map(&self.answer).collect();
        match answers {
            Some(answers) => answers,
            None => std::future::pending().await,
        }
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        self.apply(&claims.iter().cloned().map(Op::Check).collect::<Vec<_>>()).await
    }

    async fn changed(&self) -> Wake {
        std::future::pending().await
    }

    async fn inspect(&self, _: &str) -> Result<Queue, StoreError> {
        unreachable!()
    }

    async fn list(&self, _: &str, _: Option<&str>) -> Result<Page, StoreError> {
        unreachable!()
    }

    async fn revoke(&self, _: &str, _: Target) -> Result<bool, StoreError> {
        unreachable!()
    }

    async fn stamp(&self, _: &str, _: Duration) -> Result<(), StoreError> {
        unreachable!()
    }

    async fn stamped(&self, _: &str) -> Result<Option<Duration>, StoreError> {
        unreachable!()
    }
}
