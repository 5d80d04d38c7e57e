//! The option `token_offset`.

use std::time::Duration;

use lock_core::{Config, DistributedLock, Error, Locks, MemoryStore, Token};

const OFFSET: u64 = 1 << 60;

fn client(store: &MemoryStore, offset: u64) -> Locks {
    Locks::new(store.client(format!("memory://?token_offset={offset}")).unwrap())
}

fn says(error: Error, hint: &str) {
    assert!(matches!(&error, Error::Config(text) if text.contains(hint)), "{error}");
}

#[tokio::test(start_paused = true)]
async fn guards_inspection_and_revocation_have_the_same_lifted_token() {
    let store = MemoryStore::new();
    let lifted = client(&store, OFFSET);
    let guard = lifted.lock("job").await.unwrap();
    let waiter = tokio::spawn(lifted.lock("job").into_future());
    tokio::time::sleep(3 * lifted.config().lease()).await;
    assert!(guard.is_held(), "renewals give the same token");

    let ticket = store.inspect("job").await.unwrap().holders[0].token.unwrap();
    assert_eq!(u64::from(guard.token()), u64::from(ticket) + OFFSET);
    let queue = lifted.inspect("job").await.unwrap();
    assert_eq!(queue.holders[0].token, Some(guard.token()));
    assert_eq!(lifted.list("").await.unwrap(), std::slice::from_ref(&queue));

    for other in [ticket, Token::try_from(OFFSET).unwrap()] {
        assert!(!lifted.revoke("job", other).await.unwrap());
    }
    assert!(lifted.revoke("job", guard.token()).await.unwrap());
    guard.lost().await;
    drop(guard);
    assert_eq!(Some(waiter.await.unwrap().unwrap().token()), queue.waiters[0].token);
}

#[tokio::test(start_paused = true)]
async fn a_running_client_without_the_option_adopts_the_offset() {
    let store = MemoryStore::new();
    let (lifted, plain) = (client(&store, OFFSET), client(&store, 0));
    assert!(u64::from(plain.lock("job").await.unwrap().token()) < OFFSET);
    let token = lifted.lock("job").await.unwrap().token();
    assert!(plain.lock("job").await.unwrap().token() > token);
}

#[tokio::test(start_paused = true)]
async fn another_offset_is_refused_and_told_the_right_one() {
    let store = MemoryStore::new();
    client(&store, OFFSET).ready().await.unwrap();
    for offset in [OFFSET - 1, OFFSET + 1] {
        let other = client(&store, offset);
        says(other.lock("job").await.unwrap_err(), &format!("use token_offset={OFFSET}"));
        says(other.ready().await.unwrap_err(), "other clients");
        other.close().await.unwrap();
    }
    client(&store, OFFSET).ready().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_format_1_stamped_is_the_only_one_that_is_recorded() {
    let store = MemoryStore::new();
    for stamp in ["fencelock:token_offset".into(), format!("fencelock:token_offset={OFFSET}")] {
        store.stamp(&stamp, Duration::from_secs(3600)).await.unwrap();
    }
    says(client(&store, OFFSET + 1).ready().await.unwrap_err(), "other clients");
    client(&store, OFFSET).ready().await.unwrap();
    assert!(u64::from(client(&store, 0).lock("job").await.unwrap().token()) > OFFSET);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_would_overflow_is_an_error_and_leaves_no_claim() {
    let store = MemoryStore::new();
    let lifted = client(&store, i64::MAX.unsigned_abs() - 1);
    client(&store, 0).lock("job").await.unwrap().release().await.unwrap();
    says(lifted.lock("job").await.unwrap_err(), "past the greatest");
    lifted.close().await.unwrap();
    assert!(store.inspect("job").await.unwrap().holders.is_empty());
}

#[test]
fn an_offset_is_a_whole_number_that_leaves_room_for_a_token() {
    for text in ["", "-1", "1.5", "1e15", "9223372036854775807"] {
        says(format!("memory://?token_offset={text}").parse::<Config>().unwrap_err(), "from 0 to");
    }
}
