//! How the processes of a fleet settle which of them loads a value for `single_flight`.

use std::time::Duration;

use crate::flight::Flight;
use crate::plan::Plan;
use crate::store::Moment;
use crate::time_limit::no_answer;
use crate::{Error, Guard, Mode};

/// After so many waits that brought no value, a process queues to load instead of trying.
const WAITS: usize = 3;

/// A caller that fails open tests the store this often while it waits, and gives each test this
/// long. Together they stay under a second.
const PROBE_GAP: Duration = Duration::from_millis(200);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// How a wait for the right to load ends.
pub(super) enum Turn<T> {
    /// Another process has loaded the value.
    Found(T),
    /// This caller has the lock, and must load the value.
    Load(Guard),
    Refused(Error),
}

/// Whether a caller that fails open goes on after this error.
pub(super) fn is_outage(error: &Error) -> bool {
    matches!(error, Error::Unavailable { .. } | Error::Full { .. })
}

/// Gets the right to load, or waits for whoever has it. If `fails_open`, an outage is not waited out.
pub(super) async fn wait_for_turn<T, E, Look>(
    plan: &Plan,
    flight: &Flight,
    deadline: Option<Moment>,
    fails_open: bool,
    look: &mut impl FnMut() -> Look,
) -> Result<Turn<T>, E>
where
    Look: Future<Output = Result<Option<T>, E>>,
    E: From<Error>,
{
    let (mut probe, mut reader) = (plan.clone(), plan.clone());
    (probe.timeout, probe.takeover_after, reader.mode) = (Some(Duration::ZERO), None, Mode::Shared);
    let turn = async {
        for _ in 0..WAITS {
            match plan.client.until(deadline.filter(|_| !plan.is_try()), probe.acquire()).await? {
                Some(Ok(guard)) => return Ok(Turn::Load(guard)),
                Some(Err(error)) if is_outage(&error) && (fails_open || plan.is_try()) => {
                    return Ok(Turn::Refused(error));
                }
                _ => {}
            }
            // The wait is a shared claim, so that one release lets all processes through at once.
            if let Err(error) = reader.acquire_by(deadline).await {
                return Ok(Turn::Refused(error));
            }
            if let Some(value) = look().await? {
                return Ok(Turn::Found(value));
            }
            flight.note_failure_elsewhere();
        }
        Ok(plan.acquire_by(deadline).await.map_or_else(Turn::Refused, Turn::Load))
    };
    tokio::select! {
        biased;
        turn = turn => turn,
        error = next_outage(&probe), if fails_open => Ok(Turn::Refused(error)),
    }
}

/// Waits until the store fails a `probe`, or is slow to answer it.
///
/// A claim that waits would find that out only at its next renewal. The probe is a try of the same
/// names, so it meets the same shard and the same pause.
async fn next_outage(probe: &Plan) -> Error {
    let client = &probe.client;
    loop {
        let answer = async {
            client.sleep(PROBE_GAP).await?;
            let answer = client.until(Some(Moment::now() + PROBE_TIMEOUT), probe.acquire()).await?;
            answer.unwrap_or_else(|| Err(client.error(&no_answer(PROBE_TIMEOUT))))
        };
        match answer.await {
            Ok(_) | Err(Error::TimedOut { .. }) => {}
            Err(error) => return error,
        }
    }
}
