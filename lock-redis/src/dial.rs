//! Opens connections. Secrets and certificates are read each time, so that they can rotate.

use std::path::Path;

use lock_core::store::{StoreError, read_password};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

use crate::error::explain;
use crate::settings::{Address, Settings, Tls};

impl Settings {
    pub(crate) async fn dial(&self, to: &Address) -> Result<MultiplexedConnection, StoreError> {
        self.open(to, self.login().await?.set_db(self.db.into())).await
    }

    pub(crate) async fn dial_subscriber(&self, to: &Address) -> Result<PubSub, StoreError> {
        self.driver(to, self.login().await?).await?.get_async_pubsub().await.map_err(explain)
    }

    /// Sentinels have a login of their own, or that of the servers, or none.
    pub(crate) async fn dial_sentinel(
        &self,
        to: &Address,
    ) -> Result<MultiplexedConnection, StoreError> {
        if let Some(path) = &self.sentinel_password_file {
            let password = read_password("sentinel_password_file", path).await?;
            return self.open(to, login(self.sentinel_user.as_deref(), Some(&password))).await;
        }
        let user = self.sentinel_user.as_deref().or(self.user.as_deref());
        match self.open(to, login(user, self.config.password().await?.as_deref())).await {
            Err(StoreError::Denied(_)) => self.open(to, login(None, None)).await,
            opened => opened,
        }
    }

    async fn login(&self) -> Result<RedisConnectionInfo, StoreError> {
        let password = self.config.password().await?;
        Ok(login(self.user.as_deref(), password.as_deref().or(self.pass.as_deref())))
    }

    async fn open(
        &self,
        to: &Address,
        login: RedisConnectionInfo,
    ) -> Result<MultiplexedConnection, StoreError> {
        // The caller decides how long is too long.
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let driver = self.driver(to, login).await?;
        driver.get_multiplexed_async_connection_with_config(&patient).await.map_err(explain)
    }

    async fn driver(
        &self,
        to: &Address,
        login: RedisConnectionInfo,
    ) -> Result<redis::Client, StoreError> {
        let address = match (to.clone(), &self.tls) {
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
            (Address::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
            (Address::Tcp(host, port), Some(tls)) => {
                ConnectionAddr::TcpTls { host, port, insecure: tls.insecure, tls_params: None }
            }
        };
        let info =
            (self.given.clone().unwrap_or(address).into_connection_info().map_err(explain)?)
                .set_redis_settings(login.set_protocol(self.protocol).set_skip_set_lib_name())
                .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let Some(tls) = &self.tls else { return redis::Client::open(info).map_err(explain) };
        // With two providers linked, rustls panics unless one is installed. An application's own
        // choice stays: this fails if there is one.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        if self.given.is_some() {
            return redis::Client::open(info).map_err(explain);
        }
        redis::Client::build_with_tls(info, certificates(tls).await?).map_err(|error| {
            StoreError::Unfit(format!("tls_ca, tls_cert and tls_key must be PEM files ({error})"))
        })
    }
}

fn login(user: Option<&str>, password: Option<&str>) -> RedisConnectionInfo {
    let anonymous = RedisConnectionInfo::default();
    match (user, password) {
        (Some(user), Some(password)) => anonymous.set_username(user).set_password(password),
        (None, Some(password)) => anonymous.set_password(password),
        (_, None) => anonymous,
    }
}

async fn certificates(tls: &Tls) -> Result<TlsCertificates, StoreError> {
    let mut certificates = TlsCertificates { client_tls: None, root_cert: None };
    if let Some(ca) = &tls.ca {
        certificates.root_cert = Some(read("tls_ca", ca).await?);
    }
    if let Some((certificate, key)) = &tls.identity {
        certificates.client_tls = Some(ClientTlsConfig {
            client_cert: read("tls_cert", certificate).await?,
            client_key: read("tls_key", key).await?,
        });
    }
    Ok(certificates)
}

async fn read(option: &str, path: &Path) -> Result<Vec<u8>, StoreError> {
    let unreadable = |error| StoreError::Unfit(format!("cannot read {option} {path:?}: {error}"));
    tokio::fs::read(path).await.map_err(unreadable)
}
