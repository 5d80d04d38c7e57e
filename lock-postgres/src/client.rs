//! Finds a connection for each request, and repeats a request whose check was out of date.

use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Moment, StoreError, login_step};
use lock_sql::pool::{Pool, Pooled, Purpose};
use sqlx::postgres::PgRow;

use crate::connection::Connection;
use crate::epoch::{Check, Checker};
use crate::failure::{OUT_OF_DATE, code, explain, is_missing};
use crate::options::Options;

/// What a request needs of the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// It is right whatever the store may have lost, as a renewal is.
    Nothing,
    /// The client must know the present epoch record, which has the token offset.
    Record,
    /// That, and the store must not be paused.
    NoPause,
}

pub(crate) struct Client {
    pub options: Options,
    pub pool: Pool<Connection>,
    pub checker: Checker,
}

impl Client {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            pool: Pool::new(&options.config, Duration::MAX),
            options,
            checker: Checker::default(),
        }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.options.config
    }

    pub(crate) async fn get(&self, purpose: Purpose) -> Result<Pooled<'_, Connection>, StoreError> {
        let open = async {
            Connection::open(&self.options.login().await?, self.options.search_path.as_deref())
                .await
        };
        self.pool.get(purpose, async { login_step(open).await? }).await
    }

    /// Checks the server now. If it has closed an idle connection, a new one is tried.
    pub(crate) async fn check(&self, purpose: Purpose) -> Result<Check, StoreError> {
        let mut may_be_closed = self.checker.recent(Duration::MAX).is_some();
        loop {
            match self.checker.check(self.get(purpose).await?.connection()?, self.config()).await {
                Err(StoreError::Unavailable(_)) if may_be_closed => may_be_closed = false,
                result => return result,
            }
        }
    }

    /// Runs statements as one transaction. Returns their rows, and the moment at which they were sent.
    pub(crate) async fn request(
        &self,
        purpose: Purpose,
        needs: Needs,
        sql: &str,
    ) -> Result<(Vec<PgRow>, Moment), StoreError> {
        let (config, mut pooled) = (self.config(), self.get(purpose).await?);
        let connection = pooled.connection()?;
        // The epoch record covers this client's lease only for so long after a check.
        let mut check = self.checker.recent(config.lease());
        for attempt in 0..3 {
            if attempt > 0 || (check.is_none() && needs != Needs::Nothing) {
                check = Some(self.checker.check(connection, config).await?);
            }
            let relied_on = check.as_ref().filter(|_| needs != Needs::Nothing);
            if let (Some(check), Needs::NoPause) = (relied_on, needs) {
                check.epoch.check_pause(config)?;
            }
            let verification = relied_on.map(|check| check.verification(config.prefix()));
            match connection.send(&format!("{sql}; {}", verification.unwrap_or_default())).await {
                Err(error) if is_missing(&error) || code(&error) == OUT_OF_DATE => {}
                result => return Ok((result.map_err(explain)?, connection.last_sent)),
            }
        }
        Err(StoreError::Unavailable("it answers too slowly, or its tables keep changing".into()))
    }
}
