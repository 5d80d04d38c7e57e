//! How many requests `lock_all` takes.

use std::time::Duration;

use lock_core::{Locks, Request};
use tokio::time::sleep;

use crate::remote::Remote;

fn names() -> impl Iterator<Item = String> {
    (0..100).map(|number| format!("n{number:02}"))
}

/// It has real threads, so that the keeper could start a batch before the last name has arrived.
#[tokio::test(flavor = "multi_thread")]
async fn free_names_take_one_batch_and_their_release_another() {
    let remote = Remote::new("");
    let (link, locks) = (remote.link.clone(), Locks::new(remote));
    for round in 1..=20 {
        locks.lock_all(names()).await.unwrap().release().await.unwrap();
        assert_eq!(link.calls_to("apply").len(), 2 * round);
    }
}

#[tokio::test(start_paused = true)]
async fn it_waits_with_only_the_names_before_a_busy_one() {
    let remote = Remote::new("");
    let (link, other) = (remote.link.clone(), Locks::new(remote.memory.clone()));
    let busy = other.lock("n03").await.unwrap();
    let all = tokio::spawn(Locks::new(remote).lock_all(names()).into_future());
    sleep(Duration::from_secs(1)).await;
    let held: Vec<_> = other.list("").await.unwrap().into_iter().map(|queue| queue.name).collect();
    assert_eq!(held, ["n00", "n01", "n02", "n03"]);
    drop(busy);
    let guard = all.await.unwrap().unwrap();
    assert!(names().all(|name| guard.token_of(&name).is_some()));
    assert!(link.calls_to("apply").len() < 12, "{}", link.calls_to("apply").len());
}

#[tokio::test(start_paused = true)]
async fn it_keeps_its_place_ahead_of_a_later_call() {
    let locks = Locks::new(Remote::new(""));
    let busy = locks.lock("n00").await.unwrap();
    let token = async |request: Request| request.await.unwrap().token();
    let release = async { (sleep(Duration::from_secs(1)).await, drop(busy)) };
    let (all, one, _) =
        tokio::join!(biased; token(locks.lock_all(names())), token(locks.lock("n00")), release);
    assert!(all < one);
}
