//! Turns the errors of the driver and the server into [`StoreError`]s that name the fix.

use lock_core::store::StoreError;
use lock_sql::tls::Refusal;
use sqlx::mysql::MySqlDatabaseError;

use crate::sql::DDL;
use crate::tls;

pub(crate) const NO_SUCH_TABLE: u16 = 1146;
pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(crate) const DEADLOCK: u16 = 1213;
/// MariaDB's "record has changed since last read", which undoes a transaction as a deadlock does.
pub(crate) const RECORD_CHANGED: u16 = 1020;

pub(crate) const READ_ONLY: &str =
    "the server is read-only; wait for the failover to end, or use the primary's address";

/// An Aurora cluster's address can lead to a reader for a while after a failover, so this can pass.
pub(crate) const INNODB_READ_ONLY: &str = "the server is read-only through innodb_read_only, as an \
    Aurora reader is; wait for the failover to end, or use the writer's address";

/// An error inside this crate, where the server's error number can still be looked at.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Driver(#[from] sqlx::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The server's error number, if the error is the server's.
pub(crate) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

impl Failure {
    pub(crate) fn unavailable(cause: &str) -> Self {
        StoreError::Unavailable(cause.into()).into()
    }

    pub(crate) fn is_missing_table(&self) -> bool {
        matches!(self, Self::Driver(error) if number(error) == Some(NO_SUCH_TABLE))
    }

    pub(crate) fn is_from_server(&self) -> bool {
        matches!(self, Self::Driver(error) if number(error).is_some())
    }

    pub(crate) fn is_lock_wait_timeout(&self) -> bool {
        matches!(self, Self::Driver(error) if number(error) == Some(LOCK_WAIT_TIMEOUT))
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Driver(error) => error,
            Failure::Store(error) => return error,
        };
        let message =
            error.as_database_error().map_or_else(|| error.to_string(), |e| e.message().into());
        match (number(&error), &error) {
            (Some(1045 | 1698), _) => {
                Self::Denied(format!("{message}; check the user, the password and ssl-mode"))
            }
            (Some(1142 | 1143), _) => Self::Denied(format!(
                "{message}; the user needs SELECT, INSERT, UPDATE and DELETE on these tables, which an administrator can create:\n{DDL}"
            )),
            // The server refuses the database, the host, an expired password or a locked account.
            (Some(1044 | 1130 | 1227 | 1820 | 1862 | 3118 | 4151), _) => Self::Denied(message),
            (Some(3159), _) => Self::Denied(format!("{message}; {}", tls::MODES)),
            (Some(1251 | 1524), _) => bad_plugin(&message),
            (_, sqlx::Error::Protocol(cause)) if cause.contains("plugin") => bad_plugin(cause),
            (Some(1049), _) => Self::Unfit(format!("{message}; create it, or correct the URL")),
            (Some(1054 | 1176), _) => {
                Self::Unfit(format!("{message}; the tables must be defined as:\n{DDL}"))
            }
            // The server does not know a statement, a variable or a feature.
            (Some(1064 | 1193 | 1235), _) => Self::Unfit(format!(
                "fencelock needs MySQL 8.0 or MariaDB 10.6, or later, with JSON_TABLE; this server says: {message}"
            )),
            (Some(LOCK_WAIT_TIMEOUT), _) => Self::Unavailable(format!(
                "{message}; another session has locked fencelock's rows or tables, as mysqldump does without --single-transaction"
            )),
            (Some(1115 | 1231 | 1253 | 1273 | 1298), _) => {
                Self::Unfit(format!("{message}; check the URL's charset, collation and timezone"))
            }
            // The server's `max_connections`, and the two kinds of limit for one user.
            (Some(1040 | 1203 | 1226), _) => Self::Overloaded(format!(
                "{message}; raise max_connections or the user's limits, or run fewer clients at once"
            )),
            (Some(1021 | 1114), _) => Self::Full(message),
            (Some(1290 | 1792 | 1836), _) => Self::Unavailable(READ_ONLY.into()),
            (Some(1036 | 1874), _) => Self::Unavailable(INNODB_READ_ONLY.into()),
            _ if let Some(refusal) = Refusal::of(&error) => tls::explain(refusal, &error),
            _ => Self::Unavailable(message),
        }
    }
}

fn bad_plugin(message: &str) -> StoreError {
    StoreError::Unfit(format!(
        "the user's login plugin is not supported ({message}); use a user that is identified with \
         caching_sha2_password on MySQL, or mysql_native_password on MariaDB"
    ))
}
