//! What a program can do with an error.

use std::io::{self, ErrorKind};
use std::time::Duration;

use lock_core::store::{State, StoreError};

const LEFT: Duration = Duration::from_secs(7);

#[tokio::test(start_paused = true)]
async fn an_error_says_whether_and_when_to_retry_and_keeps_that_in_an_io_error() {
    for (answer, is_retryable, retry_after, kind) in [
        (Ok(State::Busy), true, None, ErrorKind::TimedOut),
        (Err(StoreError::Paused(LEFT)), true, Some(LEFT), ErrorKind::NotConnected),
        (Err(StoreError::Unavailable("down".into())), true, None, ErrorKind::NotConnected),
        (Err(StoreError::Full("no room".into())), true, None, ErrorKind::QuotaExceeded),
        (Err(StoreError::Denied("no".into())), false, None, ErrorKind::PermissionDenied),
        (Err(StoreError::Unfit("replica".into())), false, None, ErrorKind::InvalidInput),
    ] {
        let locks = crate::stub::client(move |_| Some(answer.clone()));
        let error = locks.lock("x").timeout(Duration::ZERO).await.unwrap_err();
        assert_eq!(
            (error.is_retryable(), error.retry_after()),
            (is_retryable, retry_after),
            "{error}"
        );
        let converted = io::Error::from(error.clone());
        assert_eq!((converted.kind(), converted.downcast().ok()), (kind, Some(error)));
    }
}

#[test]
fn the_pause_says_why_for_how_long_and_what_to_set() {
    let text = StoreError::Paused(LEFT).to_string();
    assert!(
        ["restarted", "7.0 s", "safety=relaxed"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_try_is_repeated_after_a_first_request_that_was_slow_to_fail() {
    let remote = crate::remote::Remote::new("");
    let (link, locks) = (remote.link.clone(), lock_core::Locks::new(remote));
    link.state().next_login = Duration::from_secs(1);
    link.state().error = Some(StoreError::Unavailable("the connection broke".into()));
    let heal =
        async { (tokio::time::sleep(Duration::from_millis(10)).await, link.state().error = None) };
    assert!(tokio::join!(locks.try_lock("x"), heal).0.unwrap().is_some());
}
