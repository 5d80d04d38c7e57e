//! Gives the driver the credentials and certificates as they are now.

use lock_core::store::StoreError;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use zookeeper_client::{Client, Connector, SaslOptions, TlsOptions};

use crate::error::Result;
use crate::settings::{Settings, Tls};

/// The current password, if the URL has a user.
pub(super) async fn read_password(settings: &Settings) -> Result<Option<String>> {
    match (settings.config.user(), settings.config.password().await?) {
        (None, None) => Ok(None),
        (Some(_), Some(password)) => Ok(Some(password)),
        _ => Err(StoreError::Unfit(
            "a login needs both a user and a password; write zookeeper://user:password@host".into(),
        )),
    }
}

/// `passwords` ends with the newest. A digest identity is derived from its password, so a session
/// needs the old passwords too, to delete the nodes that it created with them.
pub(super) async fn connector(settings: &Settings, passwords: &[String]) -> Result<Connector> {
    let mut connector = Client::connector()
        .with_session_timeout(settings.session_timeout())
        .with_connection_timeout(settings.dial_timeout())
        .with_fail_eagerly();
    let user = settings.config.user().unwrap_or_default();
    if let (true, Some(password)) = (settings.sasl, passwords.last()) {
        connector = connector.with_sasl(SaslOptions::digest_md5(user.to_owned(), password.clone()));
    } else {
        for password in passwords {
            connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
        }
    }
    match &settings.tls {
        Some(tls) => Ok(connector.with_tls(load_tls(tls).await?)),
        None => Ok(connector),
    }
}

async fn load_tls(tls: &Tls) -> Result<TlsOptions> {
    // The driver uses the process's default provider, and rustls panics if it must pick one of two.
    if CryptoProvider::get_default().is_none() {
        let _ = aws_lc_rs::default_provider().install_default();
    }
    let read = async |option: &str, path: &str| {
        let text = tokio::fs::read_to_string(path).await;
        text.map_err(|error| StoreError::Unfit(format!("cannot read {option} {path:?}: {error}")))
    };
    let options = TlsOptions::new().with_pem_ca(&read("tls_ca", &tls.ca).await?);
    let options = options.map_err(|_| {
        StoreError::Unfit(format!("tls_ca {:?} has no certificate in PEM form", tls.ca))
    })?;
    let Some((cert, key)) = &tls.identity else { return Ok(options) };
    let (cert, key) = (read("tls_cert", cert).await?, read("tls_key", key).await?);
    options.with_pem_identity(&cert, &key).map_err(|_| {
        StoreError::Unfit("tls_cert and tls_key must be in PEM form, not encrypted".into())
    })
}
