//! Picks the backend that a URL names.

use lock_core::{Error, IntoConfig, Locks, MemoryStore};

/// Connects to the store that a URL or a [`Config`](crate::Config) names.
///
/// It fails fast on a wrong address or password. If the store has just restarted or failed over,
/// it waits out the store's pause, which lasts about `max_lease`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), fencelock::Error> {
/// let locks = fencelock::connect("memory://?lease=5s").await?;
/// let guard = locks.lock("report").await?;
/// # Ok(()) }
/// ```
pub async fn connect(config: impl IntoConfig) -> Result<Locks, Error> {
    let locks = connect_lazy(config)?;
    locks.ready().await?;
    Ok(locks)
}

/// Checks the URL only, so that a service can start while its store is down.
///
/// ```
/// let locks = fencelock::connect_lazy("memory://")?;
/// assert!(fencelock::connect_lazy("memory://?leese=5s").is_err());
/// # Ok::<(), fencelock::Error>(())
/// ```
pub fn connect_lazy(config: impl IntoConfig) -> Result<Locks, Error> {
    let config = config.into_config()?;
    let scheme = config.scheme();
    // The backend checks the whole scheme. It cannot be asked here, as its feature may be off.
    let feature = match scheme.split('+').next() {
        _ if scheme == "memory" => return Ok(Locks::new(MemoryStore::new().client(config)?)),
        Some("redis" | "rediss" | "valkey" | "valkeys" | "unix") => "redis",
        Some("zookeeper" | "zk") => "zookeeper",
        Some("mysql" | "mariadb") => "mysql",
        Some("postgres" | "postgresql") => "postgres",
        Some("sqlite") => "sqlite",
        _ => {
            return Err(Error::Config(format!(
                "unknown scheme {scheme}://; use redis://, zookeeper://, mysql://, postgres://, sqlite:// or memory://"
            )));
        }
    };
    match feature {
        #[cfg(feature = "redis")]
        "redis" => Ok(Locks::new(lock_redis::RedisStore::new(config)?)),
        #[cfg(feature = "zookeeper")]
        "zookeeper" => Ok(Locks::new(lock_zookeeper::ZooKeeperStore::new(config)?)),
        #[cfg(feature = "mysql")]
        "mysql" => Ok(Locks::new(lock_mysql::MySqlStore::new(config)?)),
        #[cfg(feature = "postgres")]
        "postgres" => Ok(Locks::new(lock_postgres::PostgresStore::new(config)?)),
        #[cfg(all(feature = "sqlite", unix))]
        "sqlite" => Ok(Locks::new(lock_sqlite::SqliteStore::new(config)?)),
        #[cfg(not(unix))]
        "sqlite" => Err(Error::Config("sqlite:// needs a Unix system".into())),
        off => Err(Error::Config(format!(
            "{scheme}:// needs the feature {off:?}; in Cargo.toml, write fencelock = {{ features = [{off:?}], .. }}"
        ))),
    }
}
