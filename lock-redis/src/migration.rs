//! Keeps locks alive while their Cluster slot migrates.
//!
//! Until the slot is handed over, both nodes refuse a script that names a key which they lack, and
//! a claim that is alone has no queue key. A script on the lock key alone runs wherever that is.

use lock_core::Token;
use lock_core::store::{Claim, Moment, State};
use redis::{RedisError, Value};

use crate::client::Client;
use crate::node::Lane;
use crate::recovery::millis;
use crate::script::{Form, MIGRATION};

impl Client {
    /// Renews the claim on the renewal lane, and withdraws it on the other, if it is alone.
    pub(crate) async fn during_migration(&self, lane: Lane, claim: &Claim) -> Option<State> {
        let (sent, lease) = (Moment::now(), self.settings.config.lease());
        let mut call = MIGRATION.command(Form { text: true, memory_full: true });
        call.arg(1).arg(self.keys.lock(&claim.name)).arg(claim.id.to_string());
        call.arg((lane == Lane::Renewal).then(|| millis(lease)));

        let source = self.topology.routes(&[self.keys.slot(&claim.name)]).await.ok()?.pop()?.node;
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
