//! What a URL means to this backend.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use lock_core::store::ClaimId;
use lock_core::{Config, Error, Host, Safety};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion};

use crate::keys::Keys;

const SCHEMES: &str = "redis, rediss, redis+sentinel, rediss+sentinel, redis+cluster, \
    rediss+cluster, redis+unix, valkey, valkeys, valkey+sentinel, valkeys+sentinel, valkey+cluster, \
    valkeys+cluster, valkey+unix, unix";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Single,
    Unix,
    Sentinel,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// The address of a server that this one has named. An empty host stands for its own.
    pub(crate) fn peer(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{}:{port}", host.escape_debug()),
            Self::Unix(path) => write!(f, "{path:?}"),
        }
    }
}

/// A client's configuration. It has no `Debug`, which would show the password.
pub(crate) struct Settings {
    pub config: Config,
    pub kind: Kind,
    pub keys: Keys,
    /// A random id, which names this client's pub/sub channel.
    pub client_id: String,
    pub addresses: Vec<Address>,
    /// The name under which sentinels know the primary.
    pub service: String,
    pub db: u32,
    /// Unless the URL names a protocol, the client asks for RESP3 and falls back on RESP2.
    pub protocol: Option<ProtocolVersion>,
    pub tls: Option<Tls>,
    /// The address in the application's own client, with its certificates.
    pub client_address: Option<ConnectionAddr>,
    /// The login of such a client, or of a socket's URL, which redis-rs takes as options.
    pub user: Option<String>,
    pub password: Option<String>,
    pub sentinel_user: Option<String>,
    pub sentinel_password_file: Option<PathBuf>,
    pub node_timeout: Option<Duration>,
}

pub(crate) struct Tls {
    pub insecure: bool,
    pub ca: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Settings {
    pub(crate) fn new(config: Config) -> Result<Self, Error> {
        let scheme = config.scheme();
        if !SCHEMES.split(", ").any(|known| known == scheme) {
            return Err(bad_url(format!("{scheme}:// is not one of {SCHEMES}")));
        }
        let (product, suffix) = scheme.split_once('+').unwrap_or((scheme, scheme));
        let (kind, extra): (Kind, &[&str]) = match suffix {
            "unix" => (Kind::Unix, &["db", "user", "pass"]),
            "sentinel" => (Kind::Sentinel, &["sentinel_user", "sentinel_password_file"]),
            "cluster" => (Kind::Cluster, &["node_timeout"]),
            _ => (Kind::Single, &[]),
        };
        let secure = matches!(product, "rediss" | "valkeys");
        let files: &[&str] = if secure { &["tls_ca", "tls_cert", "tls_key"] } else { &[] };
        let known = [&["protocol"], extra, files].concat();
        let options =
            config.backend_options(&known).map_err(|error| tls_hint(&config, &known, error))?;
        let option = |name: &str| options.iter().find(|(key, _)| *key == name).map(|pair| pair.1);
        let file = |name: &str| option(name).map(PathBuf::from);

        let (service, db) = match kind {
            Kind::Unix => ("", option("db").unwrap_or_default()),
            Kind::Sentinel => config.path().split_once('/').unwrap_or((config.path(), "")),
            Kind::Single | Kind::Cluster => ("", config.path()),
        };
        if kind == Kind::Sentinel && service.is_empty() {
            return Err(bad_url(format!("name the service, as in {scheme}://host:26379/mymaster")));
        }
        let db = if db.is_empty() { Ok(0) } else { db.parse() }
            .map_err(|_| bad_url("the database must be a number, as in redis://host:6379/2"))?;
        if kind == Kind::Cluster && db != 0 {
            return Err(bad_url(
                "a Cluster has only database 0; keep applications apart by prefix=",
            ));
        }
        let insecure = match config.fragment() {
            None => false,
            Some("insecure") => true,
            Some(_) => return Err(bad_url("only #insecure may follow the URL; write a # as %23")),
        };
        let identity = match (file("tls_cert"), file("tls_key")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(bad_url("tls_cert and tls_key go together; give both")),
        };
        let node_timeout = option("node_timeout").map(humantime::parse_duration).transpose();
        Ok(Self {
            kind,
            keys: Keys::new(config.prefix(), kind == Kind::Cluster),
            client_id: ClaimId::random().to_string(),
            addresses: addresses(&config, kind)?,
            service: service.to_owned(),
            db,
            protocol: match option("protocol") {
                None => None,
                Some("2" | "resp2") => Some(ProtocolVersion::RESP2),
                Some("3" | "resp3") => Some(ProtocolVersion::RESP3),
                Some(_) => return Err(bad_url("protocol must be resp2 or resp3")),
            },
            tls: secure.then(|| Tls { insecure, ca: file("tls_ca"), identity }),
            client_address: None,
            user: option("user").or(config.user()).map(String::from),
            password: option("pass").map(String::from),
            sentinel_user: option("sentinel_user").map(String::from),
            sentinel_password_file: file("sentinel_password_file"),
            node_timeout: node_timeout
                .map_err(|_| bad_url("node_timeout must be a duration with a unit, such as 15s"))?,
            config,
        })
    }

    /// The server, database and login of `info`, with the shared `options`.
    pub(crate) fn of_client(info: &ConnectionInfo, options: &str) -> Result<Self, Error> {
        let (login, options) = (info.redis_settings(), options.trim().trim_start_matches('?'));
        let tcp = |scheme: &str, host: &str, port: &u16| {
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            format!("{scheme}://{host}:{port}/{}", login.db())
        };
        let url = match info.addr() {
            ConnectionAddr::Tcp(host, port) => tcp("redis", host, port),
            ConnectionAddr::TcpTls { host, port, .. } => tcp("rediss", host, port),
            ConnectionAddr::Unix(path) => {
                format!(
                    "unix:///{}",
                    utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC)
                )
            }
            _ => return Err(bad_url("the client's kind of address is unknown; use a URL")),
        };
        let config: Config = format!("{url}?{options}").parse()?;
        config.backend_options(&[])?;
        Ok(Self {
            client_address: Some(info.addr().clone()),
            db: login.db().try_into().map_err(|_| bad_url("the client's database is negative"))?,
            user: login.username().map(String::from),
            password: login.password().map(String::from),
            ..Self::new(config)?
        })
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.config.safety() == Safety::Strict
    }
}

fn addresses(config: &Config, kind: Kind) -> Result<Vec<Address>, Error> {
    let scheme = config.scheme();
    let port = if kind == Kind::Sentinel { 26379 } else { 6379 };
    let tcp = |host: &Host| {
        Address::Tcp(host.name.trim_matches(['[', ']']).to_owned(), host.port.unwrap_or(port))
    };
    let is_local = config.hosts().iter().all(|host| host.to_string() == "localhost");
    match (kind, config.hosts()) {
        (Kind::Unix, _) if is_local && !config.path().is_empty() => {
            Ok(vec![Address::Unix(format!("/{}", config.path()).into())])
        }
        (Kind::Unix, _) => {
            Err(bad_url(format!("name the socket, as in {scheme}:///run/redis.sock")))
        }
        (_, []) => Err(bad_url(format!("name a host, as in {scheme}://127.0.0.1:{port}"))),
        (Kind::Single, [_, _, ..]) => Err(bad_url(format!(
            "{scheme}:// takes one host; several need {scheme}+sentinel:// or {scheme}+cluster://"
        ))),
        (_, hosts) => Ok(hosts.iter().map(tcp).collect()),
    }
}

/// Says what to write in place of other clients' TLS options, if those are what `error` is about.
fn tls_hint(config: &Config, known: &[&str], error: Error) -> Error {
    const OTHERS: [&str; 10] = [
        "ssl",
        "tls",
        "ssl_cert_reqs",
        "ssl_check_hostname",
        "ssl_ca_certs",
        "ssl_certfile",
        "ssl_keyfile",
        "tls_ca",
        "tls_cert",
        "tls_key",
    ];
    match config.backend_options(&[known, &OTHERS].concat()) {
        Ok(_) => bad_url(
            "unknown option for TLS; start the URL with rediss://, name PEM files with tls_ca=, \
             tls_cert= and tls_key=, or end it with #insecure to skip the check of the certificate",
        ),
        Err(_) => error,
    }
}

fn bad_url(cause: impl Into<String>) -> Error {
    Error::Config(cause.into())
}
