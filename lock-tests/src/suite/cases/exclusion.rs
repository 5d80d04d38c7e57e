//! One holder at a time, with rising tokens.

use super::*;

/// A held lock is busy for other clients and for other tasks of its own.
pub async fn held_lock_is_busy_until_released(case: &Case) {
    let [a, b] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    assert!(guard.is_held() && guard.valid_until() > Instant::now().into_std());
    assert!(case.stored().await > 0, "the harness does not see a held lock");
    assert!(a.is_busy("x").await && b.is_busy("x").await);
    guard.release().await.unwrap();
    assert!(!b.is_busy("x").await);
}

/// Contenders on three clients never overlap, and each has a greater token than the last.
pub async fn contenders_never_overlap_and_tokens_rise(case: &Case) {
    let clients: [Client; 3] = case.clients().await;
    let last: Arc<Mutex<Option<Held>>> = Arc::default();
    let tasks = clients.iter().cycle().take(9).cloned().map(|client| {
        let last = last.clone();
        tokio::spawn(async move {
            for _ in 0..15 {
                let guard = client.lock("x").await?;
                if let Some(last) = last.lock().unwrap().replace(guard.held()) {
                    assert!(!last.is_held(), "two guards overlap");
                    assert!(guard.token() > last.token(), "a token did not rise");
                }
                sleep(Duration::from_millis(1)).await;
                guard.release().await?;
            }
            Ok::<_, Error>(())
        })
    });
    join_all(tasks.map(outcome)).await;
}

/// Tokens go on rising after the store has dropped all that it knew of the name.
pub async fn tokens_rise_across_idle_times(case: &Case) {
    let clients: [Client; 2] = case.clients().await;
    let mut last = None;
    for client in clients.iter().cycle().take(6) {
        let token = client.lock("x").await.unwrap().token();
        assert!(Some(token) > last, "{token} came after {last:?}");
        last = Some(token);
        case.until_empty().await;
    }
}

/// Every byte of a name counts, and none is special.
pub async fn similar_names_are_separate_locks(case: &Case) {
    let [a, b] = case.clients().await;
    let longest = [
        "x".repeat(MAX_NAME),
        "x".repeat(MAX_NAME - 1),
        "\u{1f512}".repeat(MAX_NAME / 4),
        "%".repeat(MAX_NAME),
    ];
    let odd = [
        "a",
        "A",
        "á",
        "a\u{301}",
        "a ",
        " a",
        " ",
        "a/b",
        "a/",
        "/a",
        "/",
        "a%2Fb",
        "a:b",
        "a:queue",
        ".",
        "..",
        "{a}",
        "{",
        "}",
        "{}",
        "a}b{c",
        "{a}b",
        "'",
        "\"",
        "\\",
        "a\\",
        "'; DROP TABLE t; --",
        "*",
        "a*",
        "?",
        "[a]",
        "%",
        "_",
        "\0",
        "a\0",
        "\r\n",
        "\u{1b}[2J",
        "\u{1f512}",
        "\u{fffd}",
        "\u{e000}",
        "zookeeper",
        "lock-0000000001",
        "lock:a",
        "0",
        "00",
    ];
    let names: Vec<&str> = odd.into_iter().chain(longest.iter().map(String::as_str)).collect();
    let guards = join_all(names.iter().map(|name| a.try_lock(name).into_future())).await;
    for (name, guard) in names.iter().zip(&guards) {
        assert!(matches!(guard, Ok(Some(_))), "{name:?} gave {guard:?}");
        assert!(b.is_busy(name).await, "{name:?} is not held");
    }
    let listed: Vec<String> =
        b.list("").await.unwrap().into_iter().map(|queue| queue.name).collect();
    assert_eq!(
        listed,
        names.iter().copied().collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    );
}

/// A name outside the limits is refused, and a good one beside it is not.
pub async fn bad_names_are_refused(case: &Case) {
    let a = case.client().await;
    let (empty, long, good) =
        tokio::join!(a.lock(""), a.lock("x".repeat(MAX_NAME + 1)), a.lock("x"));
    assert!(matches!(empty, Err(Error::Name(_))) && matches!(long, Err(Error::Name(_))));
    assert!(good.unwrap().is_held());
}

/// Two applications on one store do not meet.
pub async fn prefixes_keep_applications_apart(case: &Case) {
    let a = case.client().await;
    let b = case.client_with(&format!("{SHORT_LEASE}&prefix={}x", a.config().prefix())).await;
    let _held = a.lock_all(["x", "xx"]).await.unwrap();
    assert!(!b.is_busy("x").await);
    assert_eq!(b.list("").await.unwrap(), []);
}

/// Calls on one name through one client take effect in order.
pub async fn try_right_after_a_drop_succeeds(case: &Case) {
    let a = case.client().await;
    for _ in 0..50 {
        drop(a.try_lock("x").await.unwrap().expect("it is behind its own drop"));
    }
}
