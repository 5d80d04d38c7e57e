//! Keeps locks alive while their Cluster slot migrates.
//!
//! During a migration both nodes refuse a script unless they have all of its keys. The batch script
//! names a queue key, which does not exist while a claim is alone on its name. So such a claim is
//! renewed or withdrawn by a script that names only the lock key, on whichever node has that key.
//! The ledger falls behind meanwhile, which is safe because a slot pauses once it has moved.

use lock_core::Token;
use lock_core::store::{Claim, Moment, State};
use redis::{Cmd, RedisError, Value};
use tokio::time::timeout;

use crate::client::Client;
use crate::keys::Slot;
use crate::script::{MIGRATION, millis};

/// Returns the claim's new state, or `None` if that did not work.
pub(crate) async fn renew_or_withdraw(
    client: &Client,
    claim: &Claim,
    renew: bool,
) -> Option<State> {
    let (sent, config, keys) = (Moment::now(), &client.settings.config, &client.settings.keys);
    let mut call = MIGRATION.by_text();
    call.arg(1).arg(keys.lock(&claim.name)).arg(claim.id.to_string());
    call.arg(renew.then(|| millis(config.lease())));
    // The other node may hang, and the rest of the batch is waiting for this answer.
    let reply = follow_redirect(client, keys.slot(&claim.name), call);
    match timeout(config.request_timeout() / 2, reply).await.ok()?? {
        Value::Int(0) => Some(State::Withdrawn),
        Value::Int(token) => {
            Some(State::Held { token: Token::try_from(token).ok()?, until: sent + config.lease() })
        }
        _ => None,
    }
}

/// Sends `call` to the slot's owner, and then to the node that the owner points to, if any.
async fn follow_redirect(client: &Client, slot: Slot, call: Cmd) -> Option<Value> {
    let source = client.topology.route(&[(slot, ())]).await.ok()?.pop()?.0.node;
    let redirect = match source.connection().await.ok()?.request(call.clone()).await.ok()? {
        Value::ServerError(error) => RedisError::from(error),
        reply => return Some(reply),
    };
    let (host, port) = redirect.redirect_node()?.0.rsplit_once(':')?;
    let target = client.topology.server(&source.address.peer(host, port.parse().ok()?));
    let connection = target.connection().await.ok()?;
    connection.send(redis::pipe().cmd("ASKING").add_command(call)).await.ok()?.pop()
}
