//! A turn, taken through each of fencelock's ways in.

use std::future::{pending, ready};
use std::time::Duration;

use fencelock::{Error, Held, Locks, Term};
use lock_tests::worker::Access;
use tokio::time::timeout;

use crate::contend::{Lock, Turn, Way, work};

/// Short, so that stamps come and go all through a run.
const COOLDOWN: Duration = Duration::from_millis(50);

impl Lock for Locks {
    async fn take(&self, worker: usize, turn: &Turn) -> Result<(), Error> {
        let under = |held: Held| async move {
            let token = |name| (name, held.token_of(name).expect("a token per name").into());
            let tokens = turn.names.iter().map(String::as_str).map(token).collect();
            work(worker, turn, tokens, || held.is_held()).await;
            Ok::<_, Error>(())
        };
        let request = self.lock_all(&turn.names);
        let request = match turn.access {
            Access::Exclusive => request,
            Access::Shared => request.shared(),
            Access::Slots(slots) => request.slots(slots),
        };
        let guard = match turn.way {
            Way::Wait => request.await?,
            Way::Try => request.timeout(Duration::ZERO).await?,
            Way::Cancel(patience) => match timeout(patience, request).await {
                Ok(guard) => guard?,
                Err(_) => return Ok(()),
            },
            // The outer guard goes first, and must not take the lock with it.
            Way::Reenter => {
                let owner = self.owner();
                let _outer = owner.lock_all(&turn.names).await?;
                owner.lock_all(&turn.names).await?
            }
            // The cache never has the value, so each caller gets to load.
            Way::SingleFlight => return request.single_flight(|| ready(Ok(None)), under).await,
            Way::Cooldown => return request.cooldown(COOLDOWN).run(under).await.map(drop),
            Way::Lead => {
                let term = |term: Term| under(Held::clone(&term));
                return request.lead(pending::<()>(), term).await.map(drop);
            }
        };
        under(guard.held()).await?;
        if turn.releases { guard.release().await } else { Ok(()) }
    }
}
