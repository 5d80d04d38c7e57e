//! Turns the errors of the driver, the server and a pooler into [`StoreError`]s that name the fix.

use lock_core::store::StoreError::{self, Denied, Full, Overloaded, Unavailable, Unfit};
use lock_sql::tls::Refusal;
use sqlx::postgres::PgDatabaseError;

/// `fencelock_verify` has undone the request.
pub(crate) const OUT_OF_DATE: &str = "FL001";
const LOCK_TIMEOUT: &str = "55P03";

pub(crate) const RIGHTS: &str = "have an administrator run fencelock::postgres::DDL, which the manual \
    has too, and grant SELECT, INSERT, UPDATE and DELETE on the fencelock_ tables, and SELECT and \
    UPDATE on the sequence fencelock_tokens";

/// The server's SQLSTATE. It is empty if the error is not the server's.
pub(crate) fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into()
}

/// Whether a table or a function does not exist.
pub(crate) fn is_missing(error: &sqlx::Error) -> bool {
    matches!(&*code(error), "42P01" | "42883")
}

/// Whether the connection is as good as before the error.
pub(crate) fn is_harmless(error: &sqlx::Error) -> bool {
    is_missing(error) || matches!(&*code(error), OUT_OF_DATE | LOCK_TIMEOUT)
}

/// Whether the server was waiting for a stripe, and so for other clients and not for a table.
fn is_in_stripe_lock(error: &sqlx::Error) -> bool {
    let error = error.as_database_error().and_then(|error| error.try_downcast_ref());
    error.and_then(PgDatabaseError::r#where).is_some_and(|place| place.contains("fencelock_lock("))
}

pub(crate) fn explain(error: sqlx::Error) -> StoreError {
    let message =
        error.as_database_error().map_or_else(|| error.to_string(), |it| it.message().into());
    let (kind, fix): (fn(String) -> StoreError, &str) = match &*code(&error) {
        // PgBouncer has the same code for all its errors, so some are told by their text.
        _ if message.contains("authentication failed") => (Denied, "check the user and the password"),
        "28000" | "28P01" => (Denied, "check the user, the password and sslmode"),
        "42501" if message.contains("for database") => (Denied, "grant the user CONNECT on it"),
        "42501" => (Denied, RIGHTS),
        "3D000" => (Unfit, "create it, or correct the URL"),
        "08P01" if message.contains("does not exist") => (Unfit, "create it, or correct the URL"),
        "08P01" if message.contains("no such database") => (Unfit, "correct the URL"),
        "08P01" if message.contains("startup parameter") => (Unfit, "leave it out of the URL"),
        "3F000" => (Unfit, "create the URL's schema, and grant the user USAGE on it"),
        "42703" | "42804" | "42809" => (Unfit, "drop the fencelock_ table that fencelock did not create"),
        "42601" | "42704" | "0A000" | "22023" => (Unfit, "check the URL's options, and that the server is PostgreSQL"),
        "25006" => return Unavailable("the server is a replica or read-only; wait for the failover to end, or use the primary's address".into()),
        "53100" => (Full, "free some of the server's disk"),
        "53300" => (Overloaded, "raise max_connections or the user's limit, or use a pooler"),
        "08P01" if message.contains("no more connections") => (Overloaded, "raise the pooler's limit"),
        LOCK_TIMEOUT if is_in_stripe_lock(&error) => (Overloaded, "too many clients want the same names at once"),
        LOCK_TIMEOUT => (Unavailable, "another session has locked fencelock's tables"),
        _ => match Refusal::of(&error) {
            Some(Refusal::WrongName) => (Unfit, "use the host name that the certificate has, with hostaddr=ADDRESS if that does not resolve"),
            Some(Refusal::Untrusted) => (Unfit, "write sslrootcert=FILE with the authority that signed the server's certificate; \
                or sslmode=require without sslrootcert and channel_binding, which does not check the server"),
            Some(Refusal::NoTls) => (Unfit, "turn TLS on in the server, or write sslmode=disable"),
            Some(Refusal::Other) => (Unfit, "check the password, sslmode, sslrootcert, sslcert and sslkey"),
            None if message.contains("unsupported") => (Unfit, "let the user log in with a password or a certificate"),
            None => return Unavailable(message),
        },
    };
    kind(format!("{message}; {fix}"))
}
