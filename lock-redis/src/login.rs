//! Logs in to a server. Secrets and certificates are read each time, so that they can rotate.

use std::path::Path;

use lock_core::store::{StoreError, read_password};
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, RedisError, TlsCertificates,
};

use crate::error::{code, explain};
use crate::settings::{Address, Settings, Tls};

/// Opens a connection to a server that stores locks.
///
/// If the server speaks RESP3, the connection is subscribed to this client's channel, and `pushes`
/// gets the confirmation and the messages. In RESP2 a subscriber could send no other command.
pub(crate) async fn to_server(
    settings: &Settings,
    address: &Address,
    pushes: impl AsyncPushSender,
) -> Result<MultiplexedConnection, StoreError> {
    let password = settings.config.password().await?;
    let password = password.as_deref().or(settings.password.as_deref());
    let login = credentials(settings.user.as_deref(), password).set_db(settings.db.into());
    if settings.protocol != Some(ProtocolVersion::RESP2) {
        let driver = driver(settings, address, login.clone().set_protocol(ProtocolVersion::RESP3));
        let config = no_time_limits().set_push_sender(pushes);
        match driver.await?.get_multiplexed_async_connection_with_config(&config).await {
            Ok(mut connection) => {
                // The server runs this before any later request, so its reply need not be awaited.
                let mut subscribe = redis::cmd("SUBSCRIBE");
                subscribe.arg(settings.keys.channel(&settings.client_id)).set_no_response(true);
                connection.send_packed_command(&subscribe).await.map_err(explain)?;
                return Ok(connection);
            }
            Err(error) if settings.protocol.is_none() && may_lack_resp3(&error) => {}
            Err(error) => return Err(explain(error)),
        }
    }
    open_resp2(settings, address, login).await
}

/// Opens a connection to a sentinel, which has a login of its own, or that of the servers, or none.
pub(crate) async fn to_sentinel(
    settings: &Settings,
    address: &Address,
) -> Result<MultiplexedConnection, StoreError> {
    let open = |login| open_resp2(settings, address, login);
    let user = settings.sentinel_user.as_deref();
    if let Some(path) = &settings.sentinel_password_file {
        let password = read_password("sentinel_password_file", path).await?;
        return open(credentials(user, Some(&password))).await;
    }
    let password = settings.config.password().await?;
    match open(credentials(user.or(settings.user.as_deref()), password.as_deref())).await {
        Err(StoreError::Denied(_)) => open(credentials(None, None)).await,
        opened => opened,
    }
}

/// Whether a server that the client has tried to reach without TLS completes a TLS handshake.
///
/// Such a server closes a plain connection without a word, as one that is failing does.
pub(crate) async fn expects_tls(settings: &Settings, address: &Address) -> bool {
    let (Address::Tcp(host, port), None) = (address.clone(), &settings.tls) else { return false };
    install_crypto_provider();
    let handshake = async {
        let address = ConnectionAddr::TcpTls { host, port, insecure: true, tls_params: None };
        let anonymous = RedisConnectionInfo::default().set_skip_set_lib_name();
        let driver =
            redis::Client::open(address.into_connection_info()?.set_redis_settings(anonymous))?;
        driver.get_multiplexed_async_connection().await
    };
    handshake.await.is_ok()
}

/// With two providers linked, rustls panics unless one is installed. This fails, and so changes
/// nothing, if the application has installed its own.
fn install_crypto_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// Proxies refuse `HELLO 3` in many different words, so any refusal with no other cause counts.
fn may_lack_resp3(error: &RedisError) -> bool {
    let is_full = matches!(explain(error.clone()), StoreError::Overloaded(_));
    error.kind() == redis::ErrorKind::RESP3NotSupported
        || error.code().is_some_and(|code| code != "WRONGPASS" && !is_full)
}

async fn open_resp2(
    settings: &Settings,
    address: &Address,
    login: RedisConnectionInfo,
) -> Result<MultiplexedConnection, StoreError> {
    let has_password = login.password().is_some();
    let (driver, config) = (driver(settings, address, login).await?, no_time_limits());
    let opened = driver.get_multiplexed_async_connection_with_config(&config).await;
    let mut connection = opened.map_err(explain)?;
    if !has_password {
        // A server at `maxclients` accepts the socket before it refuses the client, so only a reply
        // shows that there was room. And a server that wants a password closes the connection at
        // a long command, without saying why. Any other error will do, so `PING` needs no right.
        let reply = connection.send_packed_command(&redis::cmd("PING")).await.map_err(explain)?;
        let is_refused = code(&reply) == Some("NOAUTH");
        match reply.extract_error().map_err(explain) {
            Err(error) if is_refused || matches!(error, StoreError::Overloaded(_)) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(connection)
}

/// lock-core sets the time limits, so the driver must have none of its own.
fn no_time_limits() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

async fn driver(
    settings: &Settings,
    address: &Address,
    login: RedisConnectionInfo,
) -> Result<redis::Client, StoreError> {
    let address = match (address.clone(), &settings.tls) {
        (Address::Unix(path), _) => ConnectionAddr::Unix(path),
        (Address::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
        (Address::Tcp(host, port), Some(tls)) => {
            ConnectionAddr::TcpTls { host, port, insecure: tls.insecure, tls_params: None }
        }
    };
    let address = settings.client_address.clone().unwrap_or(address);
    let info = (address.into_connection_info().map_err(explain)?)
        .set_redis_settings(login.set_skip_set_lib_name())
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let Some(tls) = &settings.tls else { return redis::Client::open(info).map_err(explain) };
    install_crypto_provider();
    if settings.client_address.is_some() {
        return redis::Client::open(info).map_err(explain);
    }
    redis::Client::build_with_tls(info, certificates(tls).await?).map_err(|error| {
        StoreError::Unfit(format!("tls_ca, tls_cert and tls_key must be PEM files ({error})"))
    })
}

fn credentials(user: Option<&str>, password: Option<&str>) -> RedisConnectionInfo {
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
