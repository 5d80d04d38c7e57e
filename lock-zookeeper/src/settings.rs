//! What a URL says about reaching ZooKeeper.

use std::time::Duration;

use lock_core::{Config, Error};
use rustls::pki_types::ServerName;

use crate::layout::{Layout, is_allowed};

const SCHEMES: &[&str] = &["zookeeper", "zk"];
const PORT: u16 = 2181;

/// The driver allows only a part of the session timeout for connecting, so it must not be shorter.
const MIN_SESSION_TIMEOUT: Duration = Duration::from_secs(1);

/// A server that hangs must leave a login enough time to try another server.
const MAX_DIAL_TIMEOUT: Duration = Duration::from_millis(2500);

#[derive(Debug)]
pub(crate) struct Settings {
    pub config: Config,
    pub layout: Layout,
    /// Each server's `host:port`. There is at least one.
    pub servers: Vec<String>,
    pub sasl: bool,
    pub tls: Option<Tls>,
}

/// The paths of PEM files, which are read for each connection.
#[derive(Debug)]
pub(crate) struct Tls {
    pub ca: String,
    pub identity: Option<(String, String)>,
}

impl Settings {
    pub(crate) fn new(config: Config) -> Result<Self, Error> {
        let bad = |text: &str| Err(Error::Config(text.into()));
        if !SCHEMES.contains(&config.scheme()) {
            return bad("a ZooKeeper URL starts with zookeeper:// or zk://");
        }
        if config.hosts().is_empty() {
            return bad("the URL has no host; write zookeeper://host:2181,host:2181");
        }
        if config.fragment().is_some() {
            return bad("a ZooKeeper URL has no # part; write a # in a password as %23");
        }
        let parts = [config.path(), config.prefix()].into_iter().filter(|part| !part.is_empty());
        let root: String = parts.flat_map(|part| ["/", part]).collect();
        if root.split('/').skip(1).any(|part| matches!(part, "" | "." | ".."))
            || !root.chars().all(is_allowed)
        {
            return bad(
                "the chroot and the prefix must form a ZooKeeper path, with no //, . or .. part, control character or emoji",
            );
        }

        let options = config.backend_options(&["auth", "tls_ca", "tls_cert", "tls_key"])?;
        let option = |name: &str| {
            let mut values = options.iter().filter(|(key, _)| *key == name);
            match (values.next(), values.next()) {
                (first, None) => Ok(first.map(|(_, value)| value.to_string())),
                _ => Err(Error::Config(format!("the option {name} is given twice; keep one"))),
            }
        };
        let sasl = match option("auth")?.map(|auth| auth.to_lowercase()).as_deref() {
            Some(_) if config.user().is_none() => {
                return bad("the option auth needs a user; write zookeeper://user:password@host");
            }
            None | Some("digest") => false,
            Some("sasl") => true,
            Some(_) => return bad("the option auth must be digest or sasl"),
        };
        let tls = match (option("tls_ca")?, option("tls_cert")?, option("tls_key")?) {
            (None, None, None) => None,
            (Some(ca), None, None) => Some(Tls { ca, identity: None }),
            (Some(ca), Some(cert), Some(key)) => Some(Tls { ca, identity: Some((cert, key)) }),
            _ => return bad("TLS needs tls_ca, and either both or none of tls_cert and tls_key"),
        };
        // The driver panics on a host that no certificate can name.
        let mut names = config.hosts().iter().map(|host| host.name.trim_matches(['[', ']']));
        if tls.is_some() && names.any(|name| ServerName::try_from(name).is_err()) {
            return bad("with TLS each host must be an ASCII DNS name or a full IP address");
        }
        let servers = config.hosts().iter();
        let servers = servers.map(|host| format!("{}:{}", host.name, host.port.unwrap_or(PORT)));
        Ok(Self { servers: servers.collect(), layout: Layout::new(&root), sasl, tls, config })
    }

    pub(crate) fn session_timeout(&self) -> Duration {
        self.config.lease().max(MIN_SESSION_TIMEOUT)
    }

    /// How long a server gets for each step of a handshake. The driver allows at most
    /// three fifths of the session timeout.
    pub(crate) fn dial_timeout(&self) -> Duration {
        (self.session_timeout() * 3 / 5).min(MAX_DIAL_TIMEOUT)
    }
}
