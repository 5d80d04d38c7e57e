//! Many claims at once. Each of these cases runs alone.

use super::*;

/// With ten thousand waiting, a release wakes only the one that it admits.
pub async fn load_of_waiters_wakes_one_at_a_time(case: &Case) {
    let (a, b) = tokio::join!(case.client_with(""), case.client_with(""));
    let mut guard = a.lock("x").await.unwrap();
    let mut waiters: VecDeque<_> = (0..10_000).map(|_| b.lock("x").into_future()).collect();
    assert!(
        waiters
            .iter_mut()
            .all(|waiter| tokio::task::unconstrained(waiter).now_or_never().is_none())
    );
    assert!(b.is_busy("x").await);
    assert_eq!(a.inspect("x").await.unwrap().waiters.len(), 10_000);
    for waiter in waiters.drain(..20) {
        guard.release().await.unwrap();
        guard = waiter.await.unwrap();
    }
    assert!(b.link.woken.load(SeqCst) <= 60, "{:?} were woken", b.link.woken);
}

/// Many names pass through and leave nothing, and a lock that is held meanwhile is kept.
pub async fn load_of_names_leaves_nothing(case: &Case) {
    let a = case.client_with("").await;
    let kept = a.lock("kept").await.unwrap();
    let cycle = async |name: usize| a.lock(name.to_string()).await?.release().await;
    stream::iter(0..5_000).map(cycle).buffer_unordered(256).try_collect::<()>().await.unwrap();
    kept.release().await.unwrap();
    assert_eq!(a.list("").await.unwrap(), []);
}

/// A listing of more than a page has every name once.
pub async fn load_of_holders_lists_whole(case: &Case) {
    let a = case.client_with("").await;
    let names: Vec<String> = (0..2_500).map(|name| format!("{name:04}")).collect();
    let _guards = try_join_all(names.iter().map(|name| a.lock(name).into_future())).await.unwrap();
    assert!(a.list("").await.unwrap().iter().map(|queue| &queue.name).eq(&names));
}
