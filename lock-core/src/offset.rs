//! The option `token_offset`: raises a store's tokens above those of the store that it replaces.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::store::{
    Claim, Limits, Op, Page, Partition, Stamp, StampPage, State, StoreError, Target, Wake,
};
use crate::{Config, DistributedLock, Finding, Queue, Token};

/// Store format 1 keeps the offset in two stamps. This one shows that the store has an offset, and
/// another, whose name adds `=` and the value, shows which. They are also all that a backend has if
/// it leaves out [`DistributedLock::token_offset`].
pub(crate) const STAMP: &str = "fencelock:token_offset";
const TEN_YEARS: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Wraps `store` so that every token has the store's offset added.
pub(crate) fn with_token_offset(store: Arc<dyn DistributedLock>) -> Arc<dyn DistributedLock> {
    Arc::new(WithOffset { store, agreed: OnceCell::new() })
}

/// A greater offset than the other clients' would get a stale holder's writes past the fence, and a
/// smaller one would have its own writes refused.
pub(crate) fn other_offset(own: u64, recorded: u64) -> StoreError {
    StoreError::Unfit(format!(
        "token_offset={own} is not the one that its other clients have; use token_offset={recorded}"
    ))
}

struct WithOffset {
    store: Arc<dyn DistributedLock>,
    agreed: OnceCell<()>,
}

impl WithOffset {
    /// Records this client's option in the store, or fails if the store has another value.
    async fn agree(&self) -> Result<(), StoreError> {
        let own = self.config().token_offset();
        if own == 0 {
            return Ok(());
        }
        let record = async || {
            let own_stamp = format!("{STAMP}={own}");
            // They are written in one order and read in the other, so that clients with the same
            // offset never refuse each other.
            let has_stamps = self.store.stamped(STAMP).await?.is_some();
            let agrees = !has_stamps || self.store.stamped(&own_stamp).await?.is_some();
            match self.store.token_offset(if agrees { own } else { 0 }).await? {
                0 => Err(StoreError::Unfit(format!(
                    "token_offset={own} is not the one that its other clients have; use theirs"
                ))),
                recorded if recorded != own => Err(other_offset(own, recorded)),
                _ if has_stamps => Ok(()),
                _ => {
                    self.store.stamp(&own_stamp, TEN_YEARS).await?;
                    self.store.stamp(STAMP, TEN_YEARS).await
                }
            }
        };
        self.agreed.get_or_try_init(record).await.copied()
    }

    /// The offset for the tokens that the store has just given.
    async fn offset(&self) -> Result<Offset, StoreError> {
        let own = self.config().token_offset();
        let proposed = if self.agreed.initialized() { own } else { 0 };
        match self.store.token_offset(proposed).await? {
            recorded if own == 0 => Ok(Offset(recorded)),
            recorded if recorded == 0 || recorded == own => Ok(Offset(own)),
            recorded => Err(other_offset(own, recorded)),
        }
    }

    async fn add_offset(&self, mut results: Vec<Answer>) -> Vec<Answer> {
        let has_token =
            |result: &Answer| matches!(result, Ok(State::Held { .. } | State::Behind { .. }));
        if results.iter().any(has_token) {
            let offset = self.offset().await;
            for result in results.iter_mut().filter(|result| has_token(result)) {
                *result = offset.clone().and_then(|offset| offset.state(result.clone()?));
            }
        }
        results
    }
}

type Answer = Result<State, StoreError>;

#[derive(Clone, Copy)]
struct Offset(u64);

impl Offset {
    fn token(self, stored: Token) -> Result<Token, StoreError> {
        Token::try_from(self.0.saturating_add(stored.into())).map_err(|_| {
            StoreError::Unfit(format!(
                "token_offset={} lifts the token {stored} past the greatest, {}; use a smaller one",
                self.0,
                i64::MAX
            ))
        })
    }

    fn state(self, stored: State) -> Answer {
        Ok(match stored {
            State::Held { token, until } => State::Held { token: self.token(token)?, until },
            State::Behind { until, token, predecessor } => State::Behind {
                until,
                token: self.token(token)?,
                predecessor: self.token(predecessor)?,
            },
            other => other,
        })
    }

    fn queue(self, mut queue: Queue) -> Result<Queue, StoreError> {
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
        self.agree().await
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        if ops.iter().any(|op| matches!(op, Op::Join(_) | Op::Try(_)))
            && let Err(error) = self.agree().await
        {
            return vec![Err(error); ops.len()];
        }
        self.add_offset(self.store.apply(ops).await).await
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        self.add_offset(self.store.renew(claims).await).await
    }

    async fn changed(&self) -> Wake {
        self.store.changed().await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        let queue = self.store.inspect(name).await?;
        self.offset().await?.queue(queue)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let Page { queues, next } = self.store.list(prefix, cursor).await?;
        let offset = self.offset().await?;
        let queues = queues.into_iter().map(|queue| offset.queue(queue));
        Ok(Page { queues: queues.collect::<Result<_, _>>()?, next })
    }

    async fn revoke(&self, name: &str, mut target: Target) -> Result<bool, StoreError> {
        if let Target::Token(token) = &mut target {
            // No holder has a token at or below the offset.
            let stored = Token::try_from(u64::from(*token).saturating_sub(self.offset().await?.0));
            let Ok(stored) = stored else { return Ok(false) };
            *token = stored;
        }
        self.store.revoke(name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.store.stamp(name, keep).await
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        self.store.inspect_stamp(name).await
    }

    async fn list_stamps(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        self.store.list_stamps(prefix, cursor).await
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
