//! A backend that has a bug.

use lock_core::{Error, Loss};

use crate::remote::connect;

fn panicked(method: &str) -> Error {
    Error::Panicked { store: "memory://".into(), message: format!("{method} has a bug") }
}

#[tokio::test]
async fn a_panic_in_a_batch_ends_the_client_and_every_call_says_so() {
    let (locks, link, _) = connect();
    let guard = locks.lock("report").await.unwrap();
    link.state().buggy = Some("apply");
    assert_eq!(locks.lock("other").await.unwrap_err(), panicked("apply"));
    assert!(matches!(guard.lost().await, Error::Lost { cause: Loss::Panicked, .. }));
    assert_eq!(locks.inspect("report").await, Err(panicked("apply")));
    assert_eq!(locks.close().await, Err(panicked("apply")));
    assert_eq!(locks.close().await, Err(panicked("apply")));
    assert_eq!(link.calls_to("close").len(), 1);
}

#[tokio::test]
async fn a_panic_in_close_is_its_error() {
    let (locks, link, _) = connect();
    link.state().buggy = Some("close");
    assert_eq!(locks.close().await, Err(panicked("close")));
}

#[tokio::test]
async fn a_panic_in_an_inspection_fails_only_that_call() {
    let (locks, link, _) = connect();
    let guard = locks.lock("report").await.unwrap();
    link.state().buggy = Some("inspect");
    assert_eq!(locks.inspect("report").await, Err(panicked("inspect")));
    assert_eq!(guard.release().await, Ok(()));
}
