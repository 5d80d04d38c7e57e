//! Creates the tables, and finds out whether the server may have lost grants.

use std::time::Duration;

use lock_core::Config;
use lock_core::store::{
    Epoch, EpochRecord, EpochTracker, Moment, ServerState, StoreError, login_step,
};
use parking_lot::Mutex;

use crate::connection::{Connection, DDL, DURABLE, bytea, decode};
use crate::failure::{explain, is_missing};

/// A request is undone if it ends this long after it was sent, which is before lock-core gives up
/// on it. So a join that was held up on its way cannot take effect after its claim's withdrawal.
pub(crate) const DEADLINE: Duration = Duration::from_secs(2);

/// A restore drops all tables before it creates any, which looks like a new database.
const RESTORE_TOOLS: &str = "SELECT FROM pg_stat_activity \
    WHERE datname = current_database() AND application_name IN ('psql', 'pg_restore')";

/// How long a client leaves missing tables for a restore to create.
const RESTORE_WAIT: Duration = Duration::from_secs(1);

/// How often one check reads the store. It reads again after each write, wait or lost race.
const MAX_READS: usize = 10;

/// What a client last found out about its store. The numbers are those of `fencelock_epoch`.
#[derive(Clone)]
pub(crate) struct Check {
    pub record: EpochRecord,
    pub epoch: Epoch,
    /// When the reply arrived, at which moment the server's clock had passed `now`.
    pub received: Moment,
    now: u64,
    lost_at: u64,
    last_token: i64,
    /// Once the pause is over, tokens start above this. So they also rise on a server whose clock is
    /// behind its predecessor's, by up to `max_lease`.
    token_floor: i64,
}

impl Check {
    /// Whether the pause may be over, and the tokens have yet to be raised.
    fn must_raise_tokens(&self) -> bool {
        let now = u128::from(self.now) + Moment::now().since(self.received).as_micros();
        self.last_token < self.token_floor && now >= self.token_floor.unsigned_abs().into()
    }

    /// The last statement of a request that is sent now and relies on this check.
    pub(crate) fn verification(&self, prefix: &str) -> String {
        let Self { record, lost_at, last_token, .. } = self;
        let deadline =
            u128::from(self.now) + (Moment::now().since(self.received) + DEADLINE).as_micros();
        // A record that was accepted names this server, so it has no quote.
        format!(
            "CALL fencelock_verify('{prefix}', '{record}', {lost_at}, {last_token}, {deadline})"
        )
    }
}

/// Makes the checks of one client, and remembers what they found.
#[derive(Default)]
pub(crate) struct Checker {
    pub tracker: EpochTracker,
    latest: Mutex<Option<Check>>,
}

impl Checker {
    /// The latest check, unless it is older than `max_age` or there is work for a new one.
    pub(crate) fn recent(&self, max_age: Duration) -> Option<Check> {
        self.latest.lock().clone().filter(|check| {
            Moment::now().since(check.received) < max_age && !check.must_raise_tokens()
        })
    }

    /// Creates what is missing, and records any loss of data. That takes one round trip if nothing
    /// has to be written, and any number of clients may do it at once.
    pub(crate) async fn check(
        &self,
        connection: &mut Connection,
        config: &Config,
    ) -> Result<Check, StoreError> {
        let text = |text: &str| format!("convert_from({}, 'UTF8')", bytea(text));
        let (mut change, mut has_waited, mut created) = ("NULL, NULL".to_owned(), false, Ok(()));
        // A new sequence is at 1, and has to be raised to the clock before its first use.
        let mut seen_token = self.latest.lock().as_ref().map_or(2, |check| check.last_token);
        for _ in 0..MAX_READS {
            let read = format!(
                "SELECT * FROM fencelock_epoch('{}', {seen_token}, {change})",
                config.prefix()
            );
            let rows = match connection.send(&read).await {
                Err(error) if is_missing(&error) => {
                    // A failure to create them counts only if no other client has done it meanwhile.
                    created?;
                    created = self.create(connection, &mut has_waited).await;
                    continue;
                }
                result => result.map_err(explain)?,
            };
            let row: Option<(String, i64, Option<String>, i64, i64)> = decode(&rows)?.pop();
            let Some((id, lost_at, stored, last_token, now)) = row else { continue };
            let (received, lost_at, now) =
                (Moment::now(), lost_at.unsigned_abs(), now.unsigned_abs());
            let (partition, last_possible_loss) = (Default::default(), lost_at.div_ceil(1000));
            let server =
                ServerState { partition, id: Some(&id), now: now / 1000, last_possible_loss };
            let found = stored.as_deref().and_then(EpochRecord::parse);
            let record = self.tracker.next_record(found.as_ref(), server, config);
            if stored == Some(record.to_string()) {
                self.tracker.accept(partition, &record)?;
                let check = Check {
                    epoch: record.epoch(server.now),
                    record,
                    received,
                    now,
                    lost_at,
                    last_token,
                    token_floor: lost_at
                        .saturating_add(config.max_lease().as_micros() as u64)
                        .try_into()
                        .unwrap_or(0),
                };
                if check.must_raise_tokens() {
                    seen_token = check.token_floor;
                    continue;
                }
                return Ok(self.latest.lock().insert(check).clone());
            }
            change = format!(
                "{}, {}",
                stored.as_deref().map_or("NULL".into(), text),
                text(&record.to_string())
            );
        }
        Err(StoreError::Unavailable(
            "its tables keep changing, as they do while a dump is restored".into(),
        ))
    }

    /// Creates the tables, unless it first has to give a restore the time to do so.
    async fn create(
        &self,
        connection: &mut Connection,
        has_waited: &mut bool,
    ) -> Result<(), StoreError> {
        let may_be_restoring = !connection.send(RESTORE_TOOLS).await.map_err(explain)?.is_empty();
        if may_be_restoring && !std::mem::replace(has_waited, true) {
            return login_step(tokio::time::sleep(RESTORE_WAIT)).await;
        }
        let after_loss = *has_waited || self.latest.lock().is_some();
        // Of two sessions that create the same table at once one would fail, so they take turns.
        let sql = format!(
            "{DURABLE} SET LOCAL client_min_messages = warning; \
             SELECT pg_advisory_xact_lock(1718382443, -1); {DDL} DELETE FROM fencelock_marker WHERE {after_loss}"
        );
        login_step(connection.send(&sql)).await?.map(drop).map_err(explain)
    }
}
