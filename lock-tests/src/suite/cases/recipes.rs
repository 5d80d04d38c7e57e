//! Single flight, cooldown and leader election.

use super::*;

/// A cache entry, and how often it was loaded.
#[derive(Default)]
struct Cache {
    value: OnceLock<u32>,
    loads: AtomicUsize,
}

impl Cache {
    async fn get(
        &self,
        client: &Client,
        load: impl AsyncFnOnce(usize) -> Result<(), Error>,
    ) -> Result<u32, Error> {
        let look = || ready(Ok(self.value.get().copied()));
        let load = async |_| {
            load(self.loads.fetch_add(1, SeqCst)).await?;
            sleep(Duration::from_millis(100)).await;
            Ok(*self.value.get_or_init(|| 42))
        };
        client.lock("x").single_flight(look, load).await
    }
}

/// Many callers on three clients load once, and each client makes one claim at a time.
pub async fn single_flight_loads_once(case: &Case) {
    let (clients, cache): ([Client; 3], _) = (case.clients().await, Cache::default());
    let load = async |_| {
        sleep(Duration::from_millis(100)).await;
        assert!(clients[0].inspect("x").await?.waiters.len() <= 2);
        Ok(())
    };
    let values =
        try_join_all(clients.iter().cycle().take(300).map(|client| cache.get(client, load))).await;
    assert_eq!((values.unwrap(), cache.loads.load(SeqCst)), (vec![42; 300], 1));
}

/// When the loader fails or is cancelled, one other takes over.
pub async fn single_flight_outlives_a_failed_loader(case: &Case) {
    let (clients, cache): ([Client; 2], _) = (case.clients().await, Cache::default());
    let caller = async |client: &Client| {
        let cancel = tokio::sync::Notify::new();
        let load = async |earlier: usize| match earlier {
            0 => Err(Error::Closed),
            1 => (cancel.notify_one(), pending().await).1,
            _ => Ok(()),
        };
        tokio::select! {
            value = cache.get(client, load) => value.ok(),
            () = cancel.notified() => None,
        }
    };
    let values = join_all(clients.iter().cycle().take(40).map(caller)).await;
    assert_eq!((values.iter().flatten().count(), cache.loads.load(SeqCst)), (38, 3));
}

/// When the loader's process dies, one in another takes over, and its own callers do not hang.
pub async fn single_flight_outlives_a_dead_loader(case: &Case) {
    let ([dying, b], cache) = (case.clients().await, Cache::default());
    let die = async |_| (dying.link.set(LinkState::Down), pending().await).1;
    let others = async {
        until("the load starts", async || cache.loads.load(SeqCst) == 1).await;
        try_join_all((0..20).map(|_| cache.get(&b, async |_| Ok(())))).await
    };
    let (died, values) = tokio::join!(join_all((0..20).map(|_| cache.get(&dying, die))), others);
    assert!(died.iter().any(|result| matches!(result, Err(Error::Lost { .. }))));
    assert_eq!((values.unwrap(), cache.loads.load(SeqCst)), (vec![42; 20], 2));
}

/// Of five that start a job one runs it. A failure does not count, and the stamp goes after its time.
pub async fn cooldown_runs_a_job_once(case: &Case) {
    let clients: [Client; 5] = case.clients().await;
    let job = async |client: &Client, result: Result<(), Error>| {
        client.lock("x").cooldown(LEASE * 2).run(|_| sleep(LEASE / 20).map(|()| result)).await
    };
    assert_eq!(job(&clients[0], Err(Error::Closed)).await, Err(Error::Closed));
    let start = Instant::now();
    let runs = try_join_all(clients.iter().map(|client| job(client, Ok(())))).await.unwrap();
    assert_eq!(runs.iter().filter(|run| **run == Run::Ran(())).count(), 1, "{runs:?}");
    assert!(!clients[1].is_busy("x").await, "the stamp blocks a plain lock");
    until("the job runs again", async || job(&clients[2], Ok(())).await == Ok(Run::Ran(()))).await;
    assert!(start.elapsed() >= LEASE * 19 / 10);
}

/// Cooldowns are shown with their time left and listed by prefix, and one that is cleared lets its job run.
pub async fn cooldown_is_shown_and_cleared(case: &Case) {
    let ([a, b], period) = (case.clients().await, LEASE * 2);
    let job =
        async |name: &str| a.lock(name).cooldown(period).with(|_| sleep(LEASE / 10)).await.unwrap();
    let (longest, start) = (format!("a{}", "é".repeat(511)), Instant::now());
    let names = ["a*", "a*/{1}:%", &longest, "b"];
    assert_eq!(join_all(names.map(job)).await, [Run::Ran(()); 4]);
    // A backend may implement only `stamped`.
    let shown = match b.inspect_cooldown("a*").await {
        Err(Error::Config(why)) if why.contains("must implement inspect_stamp") => return,
        shown => shown.unwrap().expect("the cooldown is shown"),
    };
    assert!(
        shown.left + shown.ago <= period - LEASE / 20,
        "the run's own time does not count: {shown:?}"
    );
    assert!(shown.left + start.elapsed() + LEASE / 20 >= period, "{shown:?}");

    let listed = async |prefix: &str| -> Vec<String> {
        b.list_cooldowns(prefix).await.unwrap().into_iter().map(|cooldown| cooldown.name).collect()
    };
    let (all, some) = tokio::join!(listed(""), listed("a*"));
    assert_eq!(
        (all, some),
        (names.map(String::from).into(), vec![names[0].into(), names[1].into()])
    );
    assert_eq!(b.clear_cooldown("b").await, Ok(true));
    assert_eq!(b.inspect_cooldown("b").await, Ok(None));
    assert_eq!(job("b").await, Run::Ran(()));
}

/// A run that outlasts its period makes the calls skip that waited for it, and no later one.
pub async fn cooldown_counts_from_the_start(case: &Case) {
    let [a, b] = case.clients().await;
    let job = |client: &Client| client.lock("x").cooldown(LEASE / 10);
    let waiter = job(&a).with(async |_| {
        let waiter = tokio::spawn(job(&b).with(async |_| ()));
        until("the call waits", async || !a.inspect("x").await.unwrap().waiters.is_empty()).await;
        sleep(LEASE / 2).await;
        Ok::<_, ()>(waiter)
    });
    let Ok(Run::Ran(Ok(waiter))) = waiter.await else { panic!("the job did not run") };
    assert!(matches!(waiter.await.unwrap(), Ok(Run::Skipped { .. })));
    sleep(LEASE / 100).await;
    assert_eq!(job(&b).with(async |_| ()).await, Ok(Run::Ran(())));
}

/// A dead leader is followed by one other, and campaigns again when it is back.
pub async fn leader_is_replaced_and_campaigns_again(case: &Case) {
    let (clients, observer): ([Client; 2], _) = (case.clients().await, case.client().await);
    let terms = Mutex::new(Vec::<(usize, Term)>::new());
    let candidate = |who: usize| {
        let terms = &terms;
        clients[who].lock("x").lead(pending::<()>(), move |term| {
            let mut terms = terms.lock().unwrap();
            assert!(terms.iter().all(|(_, earlier)| !earlier.is_held()), "two leaders");
            terms.push((who, term));
            pending::<Result<(), Error>>()
        })
    };
    let coups = async {
        let mut follower = observer.follow("x");
        for count in 0..3 {
            until("there is a new leader", async || terms.lock().unwrap().len() > count).await;
            let (who, term) = terms.lock().unwrap()[count].clone();
            while follower.changed().await.unwrap().and_then(|leader| leader.token)
                != Some(term.token())
            {}
            clients[1 - who].link.set(LinkState::Up);
            clients[who].link.set(LinkState::Down);
        }
    };
    tokio::select! {
        ended = try_join_all([0, 1].map(candidate)) => panic!("{ended:?}"),
        () = coups => clients.iter().for_each(|client| client.link.set(LinkState::Up)),
    }
}

/// On shutdown a leader keeps the lock until its work has returned, and a candidate just leaves.
pub async fn leader_winds_down_under_the_lock(case: &Case) {
    let [a, b] = case.clients().await;
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let mut stop = Some(stop);
    let work = |term: Term| {
        let (stop, b) = (stop.take(), b.clone());
        async move {
            assert_eq!(
                b.lock("x").lead(sleep(LEASE / 10), async |_| Ok::<_, Error>("led")).await,
                Ok(None)
            );
            assert!(!term.is_stopping());
            stop.unwrap().send(()).unwrap();
            term.stopping().await;
            sleep(LEASE * 3 / 2).await;
            Ok::<_, Error>(term.is_held() && b.is_busy("x").await)
        }
    };
    assert_eq!(a.lock("x").lead(stopped, work).await, Ok(Some(true)));
    assert_eq!(b.leader("x").await, Ok(None));
}
