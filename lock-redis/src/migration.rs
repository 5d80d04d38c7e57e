//! Keeps locks alive while their Cluster slot migrates.
//!
//! Until the slot is handed over, both nodes refuse a script that names a key which they lack, and
//! a claim that is alone has no queue key. A script on the lock key alone runs wherever that is.

use futures_util::future::join_all;
use lock_core::Token;
use lock_core::store::{Moment, State, StoreError};
use redis::{RedisError, Value};
use tokio::time::{Instant, timeout_at};

use crate::batch::{Operation, RENEW, WITHDRAW};
use crate::client::Client;
use crate::error::migrating;
use crate::node::Lane;
use crate::recovery::millis;
use crate::script::{Delivery, MIGRATION};

impl Client {
    /// Tries the renewals and withdrawals that a migration has refused once more, one by one.
    pub(crate) async fn retry_migrating(
        &self,
        lane: Lane,
        states: &mut [(&Operation<'_>, Result<State, StoreError>)],
        deadline: Instant,
    ) {
        let mut retries = Vec::new();
        for (op, state) in states {
            let is_refused = state.as_ref().is_err_and(|error| *error == migrating());
            if is_refused && matches!(op.kind, RENEW | WITHDRAW) {
                retries.push(async move {
                    if let Ok(Some(new)) = timeout_at(deadline, self.alone(lane, op)).await {
                        *state = Ok(new);
                    }
                });
            }
        }
        join_all(retries).await;
    }

    async fn alone(
        &self,
        lane: Lane,
        Operation { kind, claim, .. }: &Operation<'_>,
    ) -> Option<State> {
        let (sent, lease) = (Moment::now(), self.settings.config.lease());
        let mut call = MIGRATION.command(Delivery { text: true, memory_full: true });
        call.arg(1).arg(self.keys.lock(&claim.name)).arg(claim.id.to_string());
        call.arg((*kind == RENEW).then(|| millis(lease)));

        let source =
            self.topology.routes(&[(self.keys.slot(&claim.name), ())]).await.ok()?.pop()?.node;
        let mut reply = source.request(lane, call.clone()).await.ok()?;
        if let Value::ServerError(error) = reply {
            let error = RedisError::from(error);
            let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
            let target = self.topology.node(&source.address.beside(host, port.parse().ok()?));
            reply = target
                .send(lane, redis::pipe().cmd("ASKING").add_command(call))
                .await
                .ok()?
                .pop()?;
        }
        match reply {
            Value::Int(0) => Some(State::Withdrawn),
            Value::Int(ticket) => {
                Some(State::Held { token: Token::try_from(ticket).ok()?, until: sent + lease })
            }
            _ => None,
        }
    }
}
