//! What a URL says about reaching ZooKeeper.

use std::time::Duration;

use lock_core::store::StoreError;
use lock_core::{Config, Error};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use zookeeper_client::{Client, Connector, SaslOptions, TlsOptions};

use crate::ZooKeeperStore;
use crate::error::Result;
use crate::layout::{Layout, is_allowed};

const PORT: u16 = 2181;

/// The driver allows a part of the session timeout for connecting, so less is never asked for.
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);

/// A server that hangs must leave `connect` time for another.
const LONGEST_DIAL: Duration = Duration::from_millis(2500);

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
    ca: String,
    identity: Option<(String, String)>,
}

impl Settings {
    pub(crate) fn new(config: Config) -> Result<Self, Error> {
        let bad = |text: &str| Err(Error::Config(text.into()));
        if !ZooKeeperStore::SCHEMES.contains(&config.scheme()) {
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

    fn session_timeout(&self) -> Duration {
        self.config.lease().max(LEAST_TIMEOUT)
    }

    /// How long a server gets for each step of a handshake. The driver allows no more than this.
    pub(crate) fn dial_timeout(&self) -> Duration {
        (self.session_timeout() * 3 / 5).min(LONGEST_DIAL)
    }

    /// The password as it is now, if the URL has a user.
    pub(crate) async fn password(&self) -> Result<Option<String>> {
        match (self.config.user(), self.config.password().await?) {
            (None, None) => Ok(None),
            (Some(_), Some(password)) => Ok(Some(password)),
            _ => Err(StoreError::Unfit(
                "a login needs both a user and a password; write zookeeper://user:password@host"
                    .into(),
            )),
        }
    }

    /// `passwords` ends with the newest. A digest identity is made from its password, so a
    /// session needs the old ones too, to remove the nodes that it made with them.
    pub(crate) async fn connector(&self, passwords: &[String]) -> Result<Connector> {
        let mut connector = Client::connector()
            .with_session_timeout(self.session_timeout())
            .with_connection_timeout(self.dial_timeout())
            .with_fail_eagerly();
        let user = self.config.user().unwrap_or_default();
        if let (true, Some(password)) = (self.sasl, passwords.last()) {
            connector =
                connector.with_sasl(SaslOptions::digest_md5(user.to_owned(), password.clone()));
        } else {
            for password in passwords {
                connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
            }
        }
        match &self.tls {
            Some(tls) => Ok(connector.with_tls(tls.load().await?)),
            None => Ok(connector),
        }
    }
}

impl Tls {
    async fn load(&self) -> Result<TlsOptions> {
        // The driver uses the process's default, and rustls panics if it must pick one of two.
        if CryptoProvider::get_default().is_none() {
            let _ = aws_lc_rs::default_provider().install_default();
        }
        let read = async |option: &str, path: &str| {
            let text = tokio::fs::read_to_string(path).await;
            text.map_err(|error| {
                StoreError::Unfit(format!("cannot read {option} {path:?}: {error}"))
            })
        };
        let options = TlsOptions::new().with_pem_ca(&read("tls_ca", &self.ca).await?);
        let options = options.map_err(|_| {
            StoreError::Unfit(format!("tls_ca {:?} has no certificate in PEM form", self.ca))
        })?;
        let Some((cert, key)) = &self.identity else { return Ok(options) };
        let (cert, key) = (read("tls_cert", cert).await?, read("tls_key", key).await?);
        options.with_pem_identity(&cert, &key).map_err(|_| {
            StoreError::Unfit("tls_cert and tls_key must be in PEM form, not encrypted".into())
        })
    }
}
