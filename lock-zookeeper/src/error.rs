//! Turns the driver's errors into store errors.

use lock_core::store::StoreError;
use zookeeper_client::Error;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The error for a request that the server refused because of the node at `path`.
pub(crate) fn node_error(path: &str, error: Error) -> StoreError {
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
        error => request_error(error),
    }
}

/// The error for a request that failed whichever node it was about.
pub(crate) fn request_error(error: Error) -> StoreError {
    match error {
        Error::AuthFailed => StoreError::Denied(
            "the login failed; check the user, the password and the auth option (digest or sasl)"
                .into(),
        ),
        Error::Unimplemented => {
            StoreError::Unfit("the server is too old; upgrade it to ZooKeeper 3.6 or later".into())
        }
        // This is how the driver fails the requests that were in flight when it was stopped.
        Error::UnexpectedError(_) => connection_lost(),
        error => StoreError::Unavailable(error.to_string()),
    }
}

pub(crate) fn connection_lost() -> StoreError {
    StoreError::Unavailable("the connection was lost".into())
}
