//! Turns the errors of the driver and the server into [`StoreError`]s that name the fix.

use std::io::ErrorKind;

use lock_core::store::StoreError;
use sqlx::mysql::MySqlDatabaseError;

use crate::sql::DDL;

pub(crate) const NO_SUCH_TABLE: u16 = 1146;
pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(crate) const DEADLOCK: u16 = 1213;
/// MariaDB's "record has changed since last read", which undoes a transaction as a deadlock does.
pub(crate) const RECORD_CHANGED: u16 = 1020;

pub(crate) const READ_ONLY: &str =
    "the server is read-only; wait for the failover to end, or use the primary's address";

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
            // The server refuses the database, the host, a connection without TLS, an expired
            // password or a locked account.
            (Some(1044 | 1130 | 1227 | 1820 | 1862 | 3118 | 3159 | 4151), _) => {
                Self::Denied(message)
            }
            (Some(1049), _) => Self::Unfit(format!("{message}; create it, or correct the URL")),
            (Some(1054 | 1176), _) => {
                Self::Unfit(format!("{message}; the tables must be defined as:\n{DDL}"))
            }
            (Some(1064 | 1193), _) => {
                Self::Unfit(format!("{message}; fencelock needs MySQL 8 or MariaDB 10.6, or later"))
            }
            (Some(1115 | 1231 | 1253 | 1273 | 1298), _) => {
                Self::Unfit(format!("{message}; check the URL's charset, collation and timezone"))
            }
            // The server's `max_connections`, and the two kinds of limit for one user.
            (Some(1040 | 1203 | 1226), _) => Self::Overloaded(format!(
                "{message}; raise max_connections or the user's limits, or run fewer clients at once"
            )),
            (Some(1021 | 1114), _) => Self::Full(message),
            (Some(1290 | 1792 | 1836), _) => Self::Unavailable(READ_ONLY.into()),
            (_, sqlx::Error::Tls(_) | sqlx::Error::Configuration(_)) => bad_tls(&message),
            // That is how rustls reports a certificate that either side refuses.
            (_, sqlx::Error::Io(io)) if io.kind() == ErrorKind::InvalidData => bad_tls(&message),
            _ => Self::Unavailable(message),
        }
    }
}

fn bad_tls(message: &str) -> StoreError {
    StoreError::Unfit(format!("{message}; check ssl-mode, ssl-ca, ssl-cert and ssl-key"))
}
