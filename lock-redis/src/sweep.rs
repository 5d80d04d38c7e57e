//! Deletes what crashed clients and old cooldowns have left in the ledger, and keeps the server
//! checks fresh.

use futures_util::future::join_all;
use lock_core::Mode;
use lock_core::store::{Claim, ClaimId, Moment, Op, StoreError};

use crate::batch::{self, Operation};
use crate::client::{Calls, Client};
use crate::error::{parse, parse_script_reply};
use crate::keys::Slot;
use crate::script::SWEEP;
use crate::settings::Kind;
use crate::topology::Primary;

/// How many entries of a ledger one step looks at, and how many ledgers of a Cluster node.
const SAMPLE: usize = 128;

/// A sweep ends after this many steps, or at the first that finds little that has expired.
const MAX_STEPS: usize = 256;

pub(crate) async fn sweep(client: &Client) -> Result<(), StoreError> {
    let mut primaries = client.topology.primaries().await?;
    // A short-lived client does not connect to further shards just to sweep.
    let is_young = Moment::now() < client.started + client.settings.config.lease();
    primaries.retain(|primary| !is_young || primary.node.last_check.lock().is_some());
    join_all(primaries.iter().map(|primary| sweep_server(client, primary)))
        .await
        .into_iter()
        .collect()
}

async fn sweep_server(client: &Client, primary: &Primary) -> Result<(), StoreError> {
    let (keys, lease) = (&client.settings.keys, client.settings.config.lease());
    let calls = Calls {
        script: &SWEEP,
        // This is how an idle client notices a loss of data, and keeps its ledger from being evicted.
        recheck_if_before: Some(Moment::now() - lease / 4),
        is_batch: false,
        arguments: &|call, slot, (), _| {
            call.arg(1).arg(keys.ledger(slot)).arg(keys.lock("")).arg(SAMPLE);
        },
    };
    for _ in 0..MAX_STEPS {
        let (mut expired, mut checks) = (0, Vec::new());
        for ((), reply) in client.call_each(&ledgers(client, primary).await?, &calls).await {
            let (count, lock_keys): (usize, Vec<Vec<u8>>) =
                parse_script_reply(reply?.value, &client.settings)?;
            expired += count;
            checks.extend(lock_keys.iter().filter_map(|key| keys.name(key)).map(check_of_nobody));
        }
        for checks in checks.chunks(SAMPLE) {
            batch::run(client, checks.iter().map(Operation::from).collect()).await;
        }
        if expired < SAMPLE / 8 {
            break;
        }
    }
    Ok(())
}

/// The slots of some of the server's ledgers. Outside a Cluster there is only one.
async fn ledgers(client: &Client, primary: &Primary) -> Result<Vec<(Slot, ())>, StoreError> {
    let record_slot = primary.record_slots().first().copied().unwrap_or_default();
    let mut slots = vec![record_slot];
    if client.settings.kind == Kind::Cluster {
        let mut sample = redis::cmd("HRANDFIELD");
        sample.arg(client.settings.keys.node_record(record_slot)).arg(SAMPLE);
        let fields: Vec<String> = parse(primary.node.connection().await?.request(sample).await?)?;
        slots.extend(fields.iter().filter_map(|field| field.parse::<Slot>().ok()));
    }
    Ok(slots.into_iter().map(|slot| (slot, ())).collect())
}

/// Makes sure that sweeps find the ledger of `name`. A Cluster node lists it once a batch has used it.
pub(crate) async fn register(client: &Client, name: &str) {
    if client.settings.kind == Kind::Cluster {
        batch::run(client, vec![Operation::from(&check_of_nobody(name))]).await;
    }
}

/// An operation that does nothing but delete the name's expired claims.
fn check_of_nobody(name: &str) -> Op {
    Op::Check(Claim { name: name.into(), id: ClaimId::random(), mode: Mode::Exclusive })
}
