//! The option `token_offset`: raises a store's tokens above those of the store that it replaces.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::store::{Claim, Limits, Op, Page, Partition, State, StoreError, Target, Wake};
use crate::{Config, DistributedLock, Finding, Queue, Token};

/// The name of a stamp that shows that the store has an offset. A second stamp, whose name adds
/// `=` and the value, shows which offset that is.
const STAMP: &str = "fencelock:token_offset";
const TEN_YEARS: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Wraps `store` so that every token has the offset added. Without the option it is unchanged.
pub(crate) fn with_token_offset(store: Arc<dyn DistributedLock>) -> Arc<dyn DistributedLock> {
    match store.config().token_offset() {
        0 => store,
        offset => Arc::new(WithOffset { store, offset, agreed: OnceCell::new() }),
    }
}

struct WithOffset {
    store: Arc<dyn DistributedLock>,
    offset: u64,
    agreed: OnceCell<()>,
}

impl WithOffset {
    /// The first client records its offset, and one with another is refused. A greater offset
    /// would get a stale holder's writes past the fence, and shut out every other client.
    async fn agree(&self) -> Result<(), StoreError> {
        let own = format!("{STAMP}={}", self.offset);
        // Written in one order and read in the other, so that equal clients never refuse each other.
        if self.store.stamped(STAMP).await?.is_none() {
            self.store.stamp(&own, TEN_YEARS).await?;
            self.store.stamp(STAMP, TEN_YEARS).await
        } else if self.store.stamped(&own).await?.is_none() {
            Err(StoreError::Unfit(format!(
                "token_offset={} is not the one that its other clients have; use theirs",
                self.offset
            )))
        } else {
            Ok(())
        }
    }

    fn token(&self, stored: Token) -> Result<Token, StoreError> {
        Token::try_from(self.offset.saturating_add(stored.into())).map_err(|_| {
            StoreError::Unfit(format!(
                "token_offset={} lifts the token {stored} past the greatest, {}; use a smaller one",
                self.offset,
                i64::MAX
            ))
        })
    }

    fn states(&self, results: Vec<Result<State, StoreError>>) -> Vec<Result<State, StoreError>> {
        let add_offset = |result| match result? {
            State::Held { token, until } => Ok(State::Held { token: self.token(token)?, until }),
            state => Ok(state),
        };
        results.into_iter().map(add_offset).collect()
    }

    fn queue(&self, mut queue: Queue) -> Result<Queue, StoreError> {
        for entry in queue.holders.iter_mut().chain(&mut queue.waiters) {
            entry.token = entry.token.map(|token| self.token(token)).transpose()?;
        }
        Ok(queue)
    }
}

#[async_trait]
impl DistributedLock for WithOffset {
    fn config(&self) -> &Config {
        self.store.config()
    }

    fn limits(&self) -> Limits {
        self.store.limits()
    }

    fn partition(&self, name: &str) -> Partition {
        self.store.partition(name)
    }

    fn check_capacity(&self, claims: usize, name_bytes: usize) -> Result<(), StoreError> {
        self.store.check_capacity(claims, name_bytes)
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.store.connect().await?;
        self.agreed.get_or_try_init(|| self.agree()).await.copied()
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        if ops.iter().any(|op| matches!(op, Op::Join(_) | Op::Try(_)))
            && let Err(error) = self.agreed.get_or_try_init(|| self.agree()).await
        {
            return vec![Err(error); ops.len()];
        }
        self.states(self.store.apply(ops).await)
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        self.states(self.store.renew(claims).await)
    }

    async fn changed(&self) -> Wake {
        self.store.changed().await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        self.queue(self.store.inspect(name).await?)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let Page { queues, next } = self.store.list(prefix, cursor).await?;
        let queues = queues.into_iter().map(|queue| self.queue(queue));
        Ok(Page { queues: queues.collect::<Result<_, _>>()?, next })
    }

    async fn revoke(&self, name: &str, mut target: Target) -> Result<bool, StoreError> {
        if let Target::Token(token) = &mut target {
            // No holder has a token at or below the offset.
            let stored = Token::try_from(u64::from(*token).saturating_sub(self.offset));
            let Ok(stored) = stored else { return Ok(false) };
            *token = stored;
        }
        self.store.revoke(name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.store.stamp(name, keep).await
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        self.store.stamped(name).await
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.store.sweep().await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        self.store.diagnose().await
    }

    async fn close(&self) {
        self.store.close().await;
    }
}
