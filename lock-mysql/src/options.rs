//! From a URL to the driver's options.

use lock_core::{Config, Error};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use crate::MySqlStore;

/// Every option that sqlx reads from a URL, in each of its spellings.
const KNOWN: &[&str] = &[
    "ssl-mode",
    "sslmode",
    "ssl-ca",
    "sslca",
    "ssl-cert",
    "sslcert",
    "ssl-key",
    "sslkey",
    "tls-sni-servername",
    "socket",
    "charset",
    "collation",
    "timezone",
    "time-zone",
    "statement-cache-capacity",
];

/// The driver's options, all but the password.
pub(crate) fn parse(config: &Config) -> Result<MySqlConnectOptions, Error> {
    let bad = |what: &str| {
        Error::Config(format!("{what}; write mysql://user:password@host:port/database"))
    };
    if !MySqlStore::SCHEMES.contains(&config.scheme()) {
        return Err(bad(&format!("{}:// is not a MySQL scheme", config.scheme())));
    }
    let given = config.backend_options(KNOWN)?;
    let (host, port) = match config.hosts() {
        [host] => (host.name.as_str(), host.port),
        [] if given.iter().any(|(key, _)| *key == "socket") => ("localhost", None),
        _ => return Err(bad("the URL must have one host, or the option socket")),
    };
    if config.path().is_empty() {
        return Err(bad("the URL names no database"));
    }
    if config.fragment().is_some() {
        return Err(bad("the URL has a #, which means nothing to MySQL"));
    }
    // The session sets what it relies on, so the driver need not spend a round trip on defaults.
    let mut options = MySqlConnectOptions::new()
        .host(host)
        .port(port.unwrap_or(3306))
        .username(config.user().unwrap_or("root"))
        .database(config.path())
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .timezone(None)
        .set_names(false)
        .disable_statement_logging();
    let (mut mode, mut implied) = (None, MySqlSslMode::Preferred);
    for (key, value) in given {
        let must_be = |what: &str| Error::Config(format!("{key}={value:?} must be {what}"));
        match key {
            "ssl-mode" | "sslmode" => {
                let modes = "disabled, preferred, required, verify_ca or verify_identity";
                mode = Some(value.parse().map_err(|_| must_be(modes))?);
            }
            "ssl-ca" | "sslca" => {
                // Left to itself the driver would ignore the CA and trust any server.
                implied = MySqlSslMode::VerifyCa;
                options = options.ssl_ca(value);
            }
            "ssl-cert" | "sslcert" => options = options.ssl_client_cert(value),
            "ssl-key" | "sslkey" => options = options.ssl_client_key(value),
            "tls-sni-servername" => options = options.tls_sni_servername(value),
            "socket" => options = options.socket(value),
            "charset" => options = options.charset(value).set_names(true),
            "collation" => options = options.collation(value).set_names(true),
            "timezone" | "time-zone" => options = options.timezone(value.to_owned()),
            _ => {
                let capacity = value.parse().map_err(|_| must_be("a whole number"))?;
                options = options.statement_cache_capacity(capacity);
            }
        }
    }
    Ok(options.ssl_mode(mode.unwrap_or(implied)))
}

/// The TLS files that the URL names, each with its option.
pub(crate) fn files(config: &Config) -> impl Iterator<Item = (&str, &str)> {
    let options = config.backend_options(KNOWN).unwrap_or_default();
    options.into_iter().filter(|(key, _)| key.starts_with("ssl") && !key.ends_with("mode"))
}
