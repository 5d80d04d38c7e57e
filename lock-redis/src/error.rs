//! Turns the driver's errors into ones that name the cause and the fix.

use lock_core::store::StoreError;
use redis::{ErrorKind, FromRedisValue, RedisError, Value};

use crate::settings::{Kind, Settings};

pub(crate) fn explain(error: RedisError) -> StoreError {
    let said = match (error.code(), error.detail()) {
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => error.to_string(),
    };
    // An unknown command comes back with its arguments, which may be a login.
    let said = said.split(", with args").next().unwrap_or_default();
    let says = |text: &str| said.contains(text);
    let unfit = |fix: &str| StoreError::Unfit(format!("{fix} ({said})"));
    match error.code().unwrap_or_default() {
        // This comes first, because the driver calls any refusal of `AUTH` a failed authentication.
        _ if says("max number of clients") => StoreError::Overloaded(
            "it has reached its maxclients; raise that, or close some connections".into(),
        ),
        _ if error.kind() == ErrorKind::AuthenticationFailed || says("WRONGPASS") => {
            StoreError::Denied("the user or password is wrong".into())
        }
        _ if says("NOAUTH") || says("Authentication required") => StoreError::Denied(
            "it needs a password; write one after a colon, as in redis://:secret@host, or name a \
             password_file"
                .into(),
        ),
        code if code == "NOPERM" || says("ACL failure") || says("user executing the script") => {
            StoreError::Denied(format!("a right is missing; see ACL SETUSER ({said})"))
        }
        "DENIED" => unfit("it is in protected mode; give it a password"),
        "OOM" => memory_full(),
        "DAMAGED" => unfit("something else has written to this lock's queue key; delete that key"),
        "MOVED" | "CROSSSLOT" => {
            StoreError::Unfit("it is a node of a Cluster; use redis+cluster://".into())
        }
        _ if says("WRONGTYPE") => unfit(
            "something else has written to a key that starts with fencelock:; delete that key",
        ),
        "MISSING" => StoreError::Unfit(format!(
            "it lacks {}; use Redis 6.2 or later or Valkey, and leave those commands enabled",
            error.detail().unwrap_or_default()
        )),
        _ if says("READONLY") => is_replica(),
        "ASK" | "TRYAGAIN" => migrating(),
        _ if says("cluster support disabled") => unfit("it is not a Cluster; use redis://"),
        _ if says("DB index") || says("switch database") => unfit("check the database number"),
        _ if says("compiling script") || says("unknown command") => unfit(
            "the URL must name Redis 6.2 or later, or Valkey, with this command enabled; \
             sentinels, and only they, take redis+sentinel://",
        ),
        _ if says("invalid peer certificate") => unfit(
            "its certificate is not trusted; give tls_ca= the file of the authority that signed it, \
             or end the URL with #insecure to skip the check",
        ),
        _ if says("ertificate") || error.kind() == ErrorKind::InvalidClientConfig => {
            unfit("TLS failed; check tls_ca, tls_cert and tls_key")
        }
        _ => StoreError::Unavailable(said.to_owned()),
    }
}

pub(crate) fn memory_full() -> StoreError {
    StoreError::Full("Redis has reached its maxmemory; raise that, or free some memory".into())
}

pub(crate) fn is_replica() -> StoreError {
    StoreError::Unavailable("it is a replica, and locks need the primary".into())
}

pub(crate) fn keeps_changing() -> StoreError {
    StoreError::Unavailable("it keeps changing; does its address lead to several servers?".into())
}

pub(crate) fn migrating() -> StoreError {
    StoreError::Unavailable("the lock's slot is migrating".into())
}

pub(crate) fn unexpected_reply() -> StoreError {
    StoreError::Unavailable("its reply makes no sense; is it a Redis server?".into())
}

pub(crate) fn no_answer() -> StoreError {
    StoreError::Unavailable("it did not answer in time".into())
}

/// Of two failures, the one to report. A refusal tells the user more than an outage does.
pub(crate) fn more_specific(first: Option<StoreError>, second: StoreError) -> StoreError {
    first.filter(|first| !matches!(first, StoreError::Unavailable(_))).unwrap_or(second)
}

/// Reads a reply, which may be an error.
pub(crate) fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    match reply {
        Value::ServerError(error) => Err(explain(error.into())),
        reply => T::from_redis_value(reply).map_err(|_| unexpected_reply()),
    }
}

/// Like [`parse`], and explains the errors that concern a script's keys.
pub(crate) fn parse_script_reply<T: FromRedisValue>(
    reply: Value,
    settings: &Settings,
) -> Result<T, StoreError> {
    if code(&reply) == Some("MOVED") && settings.kind == Kind::Cluster {
        return Err(StoreError::Unavailable("the lock's slot has moved".into()));
    }
    parse(reply).map_err(|error| match error {
        StoreError::Denied(cause) if cause.contains("key") => {
            StoreError::Denied(format!("{cause}; the user needs {}", settings.keys.acl()))
        }
        error => error,
    })
}

/// The first word of a reply that is an error.
pub(crate) fn code(reply: &Value) -> Option<&str> {
    let Value::ServerError(error) = reply else { return None };
    // Redis 6.2 wraps the error of a command in a script.
    let is_read_only = error.details().is_some_and(|details| details.contains("-READONLY "));
    Some(if is_read_only { "READONLY" } else { error.code() })
}
