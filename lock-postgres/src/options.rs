//! The server's address and the login, from a URL or from an application's own sqlx options.

use lock_core::store::StoreError;
use lock_core::{Config, Error};
use lock_sql::encoding::list;
use lock_sql::tls;
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

/// The options of sqlx that name a file, in each of their spellings.
const FILES: &[&str] =
    &["sslrootcert", "ssl-root-cert", "ssl-ca", "sslcert", "ssl-cert", "sslkey", "ssl-key"];
const OTHERS: &str = "sslmode ssl-mode host hostaddr port dbname user password application_name \
    options options[search_path] search_path currentSchema schema channel_binding";
/// Hosting providers' URLs have these for other drivers' pools and time limits.
const NO_EFFECT: &str = "connect_timeout connection_limit pool_timeout pgbouncer supa \
    target_session_attrs statement-cache-capacity socket_timeout sslnegotiation sslsni keepalives \
    keepalives_idle keepalives_interval keepalives_count";

pub(crate) struct Options {
    pub config: Config,
    driver: PgConnectOptions,
    /// The schemas to look in, as SQL.
    pub search_path: Option<String>,
    files: Vec<(String, String)>,
}

impl Options {
    pub(crate) fn from_url(config: Config) -> Result<Self, Error> {
        let bad = |what: &str| {
            Error::Config(format!("{what}; write postgres://user:password@host:port/database"))
        };
        if !matches!(config.scheme(), "postgres" | "postgresql") {
            return Err(bad(&format!("{}:// is not a PostgreSQL scheme", config.scheme())));
        } else if config.hosts().len() > 1 || config.fragment().is_some() {
            return Err(bad("the URL must have one host that leads to the primary, and no #"));
        }
        let settings = config.option_names().filter(|name| name.starts_with("options["));
        let known = OTHERS.split(' ').chain(NO_EFFECT.split(' ')).chain(FILES.iter().copied());
        let known: Vec<_> = known.chain(settings).collect();
        let server = config.hosts().first();
        let host = percent_decode_str(server.map_or("", |host| &host.name)).decode_utf8_lossy();
        let port =
            server.and_then(|host| host.port).map(|port| port.to_string()).unwrap_or_default();
        let address = [
            ("host", &*host),
            ("port", &port),
            ("user", config.user().unwrap_or_default()),
            ("dbname", config.path()),
        ];

        // sqlx reads the options that it knows, and fills in the others from the PG variables.
        let (mut for_sqlx, mut files) = (Vec::new(), Vec::new());
        let (mut search_path, mut must_verify) = (None, false);
        let mut has_authority =
            std::env::var_os("PGSSLROOTCERT").is_some_and(|file| !file.is_empty());
        for (key, value) in address.into_iter().chain(config.backend_options(&known)?) {
            match (key, value) {
                _ if value.contains('\0') => return Err(bad(&format!("the {key} has a NUL"))),
                _ if value.is_empty() || NO_EFFECT.split(' ').any(|name| name == key) => {}
                ("schema", name) => search_path = Some(quote(name)),
                ("search_path" | "options[search_path]" | "currentSchema", path) => {
                    search_path = Some(quote_each(path))
                }
                // A pooler refuses `options`, so each request sets the path instead.
                ("options", _) if let Some(path) = only_search_path(value) => {
                    search_path = Some(quote_each(path))
                }
                // sqlx cannot bind a login to its channel. A verified certificate protects it as well.
                ("channel_binding", "require") | ("sslrootcert", "system") => must_verify = true,
                ("channel_binding", "prefer" | "disable") => {}
                ("channel_binding", _) => {
                    return Err(Error::Config(
                        "channel_binding must be require, prefer or disable".into(),
                    ));
                }
                _ => {
                    has_authority |= matches!(key, "sslrootcert" | "ssl-root-cert" | "ssl-ca");
                    files.extend(FILES.contains(&key).then(|| (key.to_owned(), value.to_owned())));
                    for_sqlx.push((key, value));
                }
            }
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(for_sqlx).finish();
        let driver: PgConnectOptions = format!("postgres://?{query}").parse().map_err(|error| {
            Error::Config(format!("check the URL's port, hostaddr and sslmode, which is disable, prefer, require, verify-ca or verify-full ({error})"))
        })?;
        let mode =
            match driver.get_ssl_mode() {
                PgSslMode::Disable if must_verify => return Err(Error::Config(
                    "sslmode=disable contradicts channel_binding=require and sslrootcert=system"
                        .into(),
                )),
                _ if must_verify => PgSslMode::VerifyFull,
                // Left to itself sqlx would ignore the authority, and trust any server.
                PgSslMode::Allow | PgSslMode::Prefer if has_authority => PgSslMode::VerifyFull,
                PgSslMode::Require if has_authority => PgSslMode::VerifyCa,
                // sqlx would never try TLS.
                PgSslMode::Allow => PgSslMode::Prefer,
                mode => mode,
            };
        Ok(Self { driver: driver.ssl_mode(mode), search_path, files, config })
    }

    pub(crate) fn from_driver(driver: &PgConnectOptions, query: &str) -> Result<Self, Error> {
        let is_socket = driver.get_socket().is_some() || driver.get_host().starts_with('/');
        let server = (!is_socket).then(|| (driver.get_host(), driver.get_port()));
        let database = driver.get_database().unwrap_or(driver.get_username());
        let config = lock_sql::config_for("postgres", server, database, query)?;
        let search_path = config.backend_options(&["schema"])?.first().map(|(_, name)| quote(name));
        Ok(Self { config, driver: driver.clone(), search_path, files: Vec::new() })
    }

    /// The driver's options for a new connection, with the password and the TLS files as they are now.
    pub(crate) async fn login(&self) -> Result<PgConnectOptions, StoreError> {
        for (option, path) in &self.files {
            tls::check_file(option, path).await?;
        }
        if matches!(self.driver.get_ssl_mode(), PgSslMode::VerifyCa) {
            tls::install_provider();
        }
        // Setting the mode drops the cached certificates. PgBouncer refuses `extra_float_digits`.
        let driver =
            self.driver.clone().ssl_mode(self.driver.get_ssl_mode()).extra_float_digits(None);
        let driver =
            driver.application_name(self.driver.get_application_name().unwrap_or("fencelock"));
        let password = self.config.password().await?;
        Ok(password
            .iter()
            .fold(driver, |driver, password| driver.password(password))
            .disable_statement_logging())
    }
}

/// The path, if these command-line options of the server set nothing else.
fn only_search_path(options: &str) -> Option<&str> {
    let setting = options.strip_prefix("-c").or(options.strip_prefix("--"))?;
    setting.trim_start().strip_prefix("search_path=").filter(|path| !path.contains([' ', '\\']))
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// Reads a list of schemas as the server would: a name without quotes is in lower case.
fn quote_each(path: &str) -> String {
    list(path.split(',').map(str::trim).map(|name| {
        let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        quote(&quoted.map_or_else(|| name.to_ascii_lowercase(), |name| name.replace("\"\"", "\"")))
    }))
}
