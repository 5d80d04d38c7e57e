//! Puts the driver's errors in the store's terms.

use lock_core::store::StoreError;
use zookeeper_client::Error;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// What it means that a request about `path` failed with `error`.
pub(crate) fn at(path: &str, error: Error) -> StoreError {
    match error {
        Error::NoAuth => StoreError::Denied(format!(
            "an ACL forbids this client the use of {path:?}; check the user and the password, or grant them cdrwa there"
        )),
        Error::InvalidAcl => StoreError::Denied(format!(
            "the server refuses the ACL that {path:?} would inherit; check the user and the ACL of its parent"
        )),
        Error::QuotaExceeded => {
            StoreError::Full(format!("{path:?} would pass a quota; raise it with setquota"))
        }
        Error::NoChildrenForEphemerals => StoreError::Unfit(format!(
            "{path:?} is under an ephemeral node of another program; choose another name or prefix"
        )),
        Error::BadArguments(reason) => StoreError::Unfit(format!("{path:?} is refused: {reason}")),
        error => broken(error),
    }
}

/// What it means that the server did not carry out a request at all.
pub(crate) fn broken(error: Error) -> StoreError {
    match error {
        Error::AuthFailed => StoreError::Denied(
            "the login failed; check the user, the password and the auth option (digest or sasl)"
                .into(),
        ),
        Error::Unimplemented => {
            StoreError::Unfit("the server is too old; upgrade it to ZooKeeper 3.6 or later".into())
        }
        // This is how the driver fails the requests that were out when it was stopped.
        Error::UnexpectedError(_) => lost(),
        error => StoreError::Unavailable(error.to_string()),
    }
}

pub(crate) fn lost() -> StoreError {
    StoreError::Unavailable("the connection was lost".into())
}
