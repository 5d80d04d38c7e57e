//! Readers, writers and semaphores.

use super::*;

/// Writer, readers, writer, reader are served in that order, and neighbouring readers together.
pub async fn readers_and_writers_take_turns(case: &Case) {
    let [a, b] = case.clients().await;
    let writer = a.lock("x").await.unwrap();
    let readers =
        [a.enqueue("x", a.lock("x").shared()).await, b.enqueue("x", b.lock("x").shared()).await];
    let next_writer = b.wait_for("x").await;
    let late_reader = a.enqueue("x", a.lock("x").shared()).await;
    writer.release().await.unwrap();

    let mut readers = join_all(readers.map(outcome)).await;
    assert!(b.try_lock("x").shared().await.unwrap().is_none(), "a reader passed a waiting writer");
    let last_reader = readers.pop().unwrap();
    let token = last_reader.token();
    last_reader.release().await.unwrap();
    assert!(b.is_busy("x").await && !next_writer.is_finished());
    drop(readers);

    let writer = outcome(next_writer).await;
    assert!(writer.token() > token && !late_reader.is_finished());
    drop(writer);
    drop(outcome(late_reader).await);
}

/// A writer gets in, alone, under an unending stream of readers.
pub async fn writer_gets_in_among_endless_readers(case: &Case) {
    let [a, b] = case.clients().await;
    let (reading, reads) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let reader = async |_| {
        loop {
            let _guard = a.lock("x").shared().await.unwrap();
            reading.fetch_add(1, SeqCst);
            sleep(Duration::from_millis(5 + reads.fetch_add(1, SeqCst) as u64 % 7)).await;
            reading.fetch_sub(1, SeqCst);
        }
    };
    let writer = async {
        for round in 1..4 {
            until("readers overlap", async || {
                reads.load(SeqCst) > round * 20 && reading.load(SeqCst) > 1
            })
            .await;
            let _guard = b.lock("x").await.unwrap();
            sleep(Duration::from_millis(20)).await;
            assert_eq!(reading.load(SeqCst), 0);
        }
    };
    tokio::select! {
        _ = join_all((0..8).map(reader)) => unreachable!(),
        () = writer => {}
    }
}

/// A dead reader expires while another reader of the name keeps renewing.
pub async fn dead_reader_expires_beside_a_living_one(case: &Case) {
    let [living, dead, writer] = case.clients().await;
    let guard = living.lock("x").shared().await.unwrap();
    let stale = dead.lock("x").shared().await.unwrap();
    let waiter = writer.wait_for("x").await;
    dead.link.set(LinkState::Hung);
    until("one reader is left", async || writer.inspect("x").await.unwrap().holders.len() == 1)
        .await;
    assert!(guard.is_held() && !stale.is_held() && !waiter.is_finished());
    drop(guard);
    drop(outcome(waiter).await);
}

/// Twenty contenders for three slots, some of which die, reach three holders and never four.
pub async fn semaphore_fills_and_never_overflows(case: &Case) {
    let [a, b, dying] = case.clients().await;
    let holders = Mutex::new(Vec::<Held>::new());
    let enter = |guard: &Guard| {
        let mut holders = holders.lock().unwrap();
        holders.retain(Held::is_held);
        holders.push(guard.held());
        assert!(holders.len() <= 3, "four holders");
    };
    let doomed =
        try_join_all([(); 2].map(|()| dying.lock("x").slots(3).into_future())).await.unwrap();
    doomed.iter().for_each(enter);
    dying.link.set(LinkState::Hung);

    // Nobody leaves before three are in, so the dead holders' slots must come back.
    let trio = tokio::sync::Barrier::new(3);
    let contender = async |client: &Client| {
        let guard = client.lock("x").slots(3).await.unwrap();
        enter(&guard);
        trio.wait().await;
    };
    join_all([&a, &b].into_iter().cycle().take(18).map(contender)).await;
}

/// Any holder's release frees a slot, not only the oldest's or the newest's.
pub async fn any_release_frees_a_slot(case: &Case) {
    let [a, b] = case.clients().await;
    let mut guards =
        try_join_all([(); 3].map(|()| a.lock("x").slots(3).into_future())).await.unwrap();
    for leaving in [1, 0, 2] {
        let waiter = b.enqueue("x", b.lock("x").slots(3)).await;
        drop(guards.remove(leaving));
        guards.push(outcome(waiter).await);
    }
    assert!(guards.iter().all(|guard| guard.is_held()));
}

/// Clients that disagree on the number of slots get an error, until the name is free.
pub async fn slots_must_agree(case: &Case) {
    let [a, b] = case.clients().await;
    let guard = a.lock("x").slots(2).await.unwrap();
    assert!(matches!(b.lock("x").slots(3).await, Err(Error::Mismatch { .. })));
    assert!(matches!(b.try_lock("x").slots(1).await, Err(Error::Mismatch { .. })));
    assert!(b.is_busy("x").await);
    guard.release().await.unwrap();
    assert!(b.lock("x").slots(3).await.unwrap().is_held());
}
