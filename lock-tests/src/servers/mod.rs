//! Real servers in containers, for the built-in backends' tests. `scripts/images` makes the images.

mod certs;
mod container;
pub mod mysql;
pub mod postgres;
mod proxy;
pub mod redis;
mod run;
mod shared;
pub mod sqlite;
pub mod zookeeper;

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{sleep, timeout};

pub use self::certs::Certs;
pub use self::container::{Container, Spec};
pub use self::proxy::{Break, Proxy};
pub use self::run::{free_port, scratch};
pub use self::shared::Shared;
use crate::Harness;
use crate::harness::{fresh_prefix, with_options};
pub use crate::suite::{LEASE, PATIENCE};

/// Running servers that make up one store, and the ways in which they can fail.
#[async_trait]
pub trait Setup: Harness {
    /// The names of the faults that [`strike`](Self::strike) takes.
    fn faults(&self) -> Vec<&'static str>;

    /// Lets a fault happen, and returns once every server is back and fit for the next one.
    ///
    /// It does not wait out the pause after a loss of data: that is for clients to meet.
    async fn strike(&self, fault: &str);
}

/// Whether `FENCELOCK_TEST_MATRIX=1` asks for the other server versions.
pub fn matrix() -> bool {
    std::env::var("FENCELOCK_TEST_MATRIX").is_ok_and(|value| value == "1")
}

/// `url` with a fresh prefix, and with `lease` as its lease and its `max_lease`.
pub fn isolated(url: &str, lease: Duration) -> String {
    let (prefix, lease) = (fresh_prefix(), lease.as_millis());
    with_options(url, &format!("prefix={prefix}&lease={lease}ms&max_lease={lease}ms"))
}

/// Asks `probe` until it has a value, and panics if `what` has not happened within [`PATIENCE`].
pub async fn eventually<T, F>(what: &str, probe: impl FnMut() -> F) -> T
where
    F: Future<Output = Option<T>>,
{
    poll(probe).await.unwrap_or_else(|| panic!("waited in vain until {what}"))
}

pub(crate) async fn poll<T, F: Future<Output = Option<T>>>(
    mut probe: impl FnMut() -> F,
) -> Option<T> {
    let polling = async {
        loop {
            // A server that is starting may accept a connection and never answer on it.
            if let Ok(Some(value)) = timeout(PATIENCE / 6, probe()).await {
                return value;
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, polling).await.ok()
}
