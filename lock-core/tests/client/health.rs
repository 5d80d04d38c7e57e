//! What a readiness probe learns.

use std::time::Duration;

use lock_core::store::StoreError;
use lock_core::{Error, Health, Locks};
use tokio::time::Instant;

use crate::remote::Remote;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn health_says_up_paused_or_down_within_a_second() {
    let (remote, start) = (Remote::new(""), Instant::now());
    let (link, locks) = (remote.link.clone(), Locks::new(remote));
    assert!(locks.health().await.is_up());
    link.state().error = Some(StoreError::Paused(SECOND * 7));
    assert_eq!(locks.health().await, Health::Paused(SECOND * 7));
    link.state().error = Some(StoreError::Denied("wrong password".into()));
    assert!(matches!(locks.health().await, Health::Down(Error::Denied { .. })));
    link.state().error = None;
    link.state().round_trip = SECOND * 2;
    assert!(matches!(locks.health().await, Health::Down(Error::Unavailable { .. })));
    assert!(start.elapsed() < SECOND);
    assert_eq!(locks.health_within(SECOND * 3).await, Health::Up);
}
