//! The server's address and the login, from a URL or from an application's own sqlx options.

use lock_core::{Config, Error};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{ConnectOptions, MySqlConnection};

use crate::failure::Failure;
use crate::tls;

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

/// The driver's options in a URL, all but the password.
pub(crate) fn from_config(config: &Config) -> Result<MySqlConnectOptions, Error> {
    let bad = |what: &str| {
        Error::Config(format!("{what}; write mysql://user:password@host:port/database"))
    };
    if !matches!(config.scheme(), "mysql" | "mariadb") {
        return Err(bad(&format!("{}:// is not a MySQL scheme", config.scheme())));
    }
    let given =
        config.backend_options(KNOWN).map_err(|error| foreign_tls(config).unwrap_or(error))?;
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
    // Each connection sets what it relies on, so the driver need not spend a round trip on that.
    let mut options = MySqlConnectOptions::new()
        .host(host)
        .port(port.unwrap_or(3306))
        .username(config.user().unwrap_or("root"))
        .database(config.path())
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .timezone(None)
        .set_names(false);
    let (mut mode, mut implied) = (None, MySqlSslMode::Preferred);
    for (key, value) in given {
        let must_be = |what: &str| Error::Config(format!("{key}={value:?} must be {what}"));
        match key {
            "ssl-mode" | "sslmode" => {
                let modes = "disabled, preferred, required, verify_ca or verify_identity";
                mode = Some(value.parse().map_err(|_| must_be(modes))?);
            }
            "ssl-ca" | "sslca" => {
                // Left to itself the driver would ignore the CA and trust any server. `verify_ca`
                // is too weak as well: the driver also trusts every public authority.
                implied = MySqlSslMode::VerifyIdentity;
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

/// The error for a URL that asks for TLS in the words of another driver.
fn foreign_tls(config: &Config) -> Option<Error> {
    let given = config.backend_options(&[KNOWN, tls::FOREIGN_OPTIONS].concat()).ok()?;
    let (key, _) = given.iter().find(|(key, _)| tls::FOREIGN_OPTIONS.contains(key))?;
    Some(Error::Config(format!("unknown option {key:?}; {}", tls::MODES)))
}

/// The address in `driver`, for messages, with fencelock's own options from `query`.
pub(crate) fn to_config(driver: &MySqlConnectOptions, query: &str) -> Result<Config, Error> {
    let Some(database) = driver.get_database().filter(|database| !database.is_empty()) else {
        return Err(Error::Config("the sqlx options name no database; call database()".into()));
    };
    let server = driver.get_socket().is_none().then(|| (driver.get_host(), driver.get_port()));
    let config = lock_sql::config_for("mysql", server, database, query)?;
    config.backend_options(&[])?;
    Ok(config)
}

/// Logs in, with the password and the TLS files as they are now.
pub(crate) async fn connect(
    driver: &MySqlConnectOptions,
    config: &Config,
) -> Result<MySqlConnection, Failure> {
    if matches!(driver.get_ssl_mode(), MySqlSslMode::VerifyCa) {
        lock_sql::tls::install_provider();
    }
    // Setting the mode drops the driver's cached certificates.
    let driver = driver.clone().ssl_mode(driver.get_ssl_mode());
    let mut driver = driver.found_rows(true).disable_statement_logging();
    if let Some(password) = config.password().await? {
        driver = driver.password(&password);
    }
    let given = config.backend_options(KNOWN).unwrap_or_default();
    for (key, path) in
        given.iter().filter(|(key, _)| key.starts_with("ssl") && !key.ends_with("mode"))
    {
        lock_sql::tls::check_file(key, path).await?;
    }
    Ok(driver.connect().await?)
}
