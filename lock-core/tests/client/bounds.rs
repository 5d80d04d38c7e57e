//! The public types and futures can move between threads.

use std::fmt::{Debug, Display};
use std::future::{pending, ready};
use std::str::FromStr;
use std::time::Duration;

use lock_core::{Config, Error, Guard, Held, Locks, MemoryStore, Owner, Run, Term, Token};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::spawn;

const _: fn() = || {
    fn owned<T: Debug + Send + Sync + 'static>() {}
    fn shared<T: Clone + Debug + Send + Sync + 'static>() {}
    fn error<T: std::error::Error>() {}
    fn token<T: Copy + Ord + Display + FromStr + Serialize + DeserializeOwned>() {}
    owned::<Guard>();
    shared::<(Locks, Held, Owner, Term, Token, Config, Error, MemoryStore)>();
    error::<Error>();
    token::<Token>();
};

/// `spawn` asks for `Send` and `'static`, also of every closure and reference inside the future.
#[tokio::test(start_paused = true)]
async fn every_future_can_be_spawned() -> Result<(), Box<dyn std::error::Error>> {
    let locks = Locks::new(MemoryStore::new());
    let work = |_: Held| async { Ok::<_, Error>(7) };
    let second = Duration::from_secs(1);

    assert_eq!(spawn(locks.lock("a").run(work)).await??, 7);
    assert_eq!(spawn(locks.owner().try_lock_all(["a", "b"]).run(work)).await??, Some(7));
    assert_eq!(spawn(locks.lock("a").single_flight(|| ready(Ok(None)), work)).await??, 7);
    assert_eq!(spawn(locks.lock("a").cooldown(second).run(work)).await??, Run::Ran(7));
    let lead = locks.lock("a").lead(pending::<()>(), move |term| work(Held::clone(&term)));
    assert_eq!(spawn(lead).await??, Some(7));

    let borrowing = async move {
        let name = String::from("c");
        let (name, locks) = (name.as_str(), &locks);
        let length = |_| async { Ok::<_, Error>(name.len()) };
        locks.ready().await?;
        locks.lock(name).run(length).await?;
        locks.lock(name).single_flight(|| async { Ok(name.find('x')) }, length).await?;
        locks.lock(name).cooldown(second).run(length).await?;
        let term = |term: Term| async move {
            term.stopping().await;
            Ok::<_, Error>(name.len())
        };
        locks.lock(name).lead(tokio::time::sleep(second), term).await?;
        locks.lock_all([name]).takeover_after(second).await?.release().await?;
        let guard = locks.lock(name).await?;
        locks.inspect(name).await?;
        locks.list(name).await?;
        locks.leader(name).await?;
        locks.follow(name).changed().await?;
        locks.diagnose().await?;
        locks.remove_foreign(name).await?;
        locks.revoke(name, guard.token()).await?;
        guard.lost().await;
        locks.close().await
    };
    Ok(spawn(borrowing).await??)
}
