//! What can go wrong, and what users are told about it.

use libsqlite3_sys as codes;
use lock_core::store::StoreError;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// Another process is in the way, usually for less than a millisecond.
    Busy,
    /// The files were deleted or replaced while this or another client had them open.
    Replaced,
    Other(StoreError),
}

impl Failure {
    pub(crate) fn unfit(cause: impl Into<String>) -> Self {
        Self::Other(StoreError::Unfit(cause.into()))
    }

    pub(crate) fn not_a_database() -> Self {
        Self::unfit("the file is not a SQLite database, and was left as it is; name another file")
    }

    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::unfit(format!(
            "the file is damaged ({cause}); delete it together with its -wal and -shm files"
        ))
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let Some(error) = error.as_database_error() else {
            return Self::Other(StoreError::Unavailable(error.to_string()));
        };
        let code: i32 = error.code().and_then(|code| code.parse().ok()).unwrap_or(0);
        let message = error.message();
        // The low byte of a code is the kind of error, and the rest is its detail.
        Self::Other(match (code & 0xff, code) {
            (codes::SQLITE_BUSY, _) => return Self::Busy,
            (codes::SQLITE_NOTADB, _) => return Self::not_a_database(),
            (codes::SQLITE_CORRUPT, _) => return Self::damaged(message),
            (codes::SQLITE_FULL, _) | (_, codes::SQLITE_IOERR_SHMSIZE) => {
                StoreError::Full("the disk that has the file is full".into())
            }
            (codes::SQLITE_READONLY | codes::SQLITE_PERM, _) => StoreError::Denied(message.into()),
            (codes::SQLITE_ERROR, _) => StoreError::Unfit(message.into()),
            _ => StoreError::Unavailable(format!("{message} (SQLite error {code})")),
        })
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Busy => Self::Unavailable(
                "another process keeps the file locked; it may be stopped, or have left a \
                 transaction open, and `lslocks` shows which it is"
                    .into(),
            ),
            // This is the kind of error that callers wait out, and that has a text of its own.
            Failure::Replaced => Self::Overloaded(
                "the file was deleted or replaced while in use, so nothing is granted until the \
                 clients of the old file have let go; that takes a lease, unless one is stopped"
                    .into(),
            ),
            Failure::Other(error) => error,
        }
    }
}
