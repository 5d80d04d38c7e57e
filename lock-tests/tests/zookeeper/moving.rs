//! The deploys of docs/moving.md, under load, between Redis and ZooKeeper.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use lock_tests::servers::isolated;
use lock_tests::servers::redis::{Single, single};

use super::*;

static REDIS: Shared<Single> = Shared::new(|| Box::pin(single()));

const NAMES: [&str; 3] = ["a", "b", "c"];
const DAY: u64 = 86_400 * 1_000_000;

/// How many writes each worker makes, at least, beside the others.
const WRITES: usize = 8;

/// What a process takes.
enum Code {
    One(Locks),
    /// The old store and the new, and which of their tokens it writes with.
    Both(Locks, Locks, Box<dyn Fn(Token, Token) -> Token>),
}

/// What the locks protect: for each name, whether it is in use, and the highest token seen.
#[derive(Default)]
struct Resource {
    names: [(Cell<bool>, Cell<Option<Token>>); NAMES.len()],
    overlaps: Cell<usize>,
    falls: Cell<usize>,
}

impl Resource {
    async fn write(&self, name: usize, token: Token) -> Result<(), Error> {
        let (in_use, highest) = &self.names[name];
        self.overlaps.update(|count| count + usize::from(in_use.replace(true)));
        self.falls.update(|count| count + usize::from(Some(token) <= highest.get()));
        highest.update(|highest| highest.max(Some(token)));
        tokio::time::sleep(Duration::from_millis(1)).await;
        in_use.set(false);
        Ok(())
    }

    /// Runs four workers for each of `fleet`, until each has written enough.
    async fn serve(&self, fleet: &[&Code]) {
        let writes = &RefCell::new(vec![0; 4 * fleet.len()]);
        let work = async |worker: usize| {
            while writes.borrow().iter().any(|&count| count < WRITES) {
                let name = fastrand::usize(..NAMES.len());
                let lock = |locks: &Locks| locks.lock(NAMES[name]);
                let written = match fleet[worker % fleet.len()] {
                    Code::One(locks) => {
                        lock(locks).run(|held| self.write(name, held.token())).await
                    }
                    Code::Both(old, new, pick) => {
                        let write = |old, new| self.write(name, pick(old, new));
                        lock(old).run(|a| lock(new).run(move |b| write(a.token(), b.token()))).await
                    }
                };
                written.unwrap();
                writes.borrow_mut()[worker] += 1;
            }
        };
        timeout(PATIENCE, join_all((0..4 * fleet.len()).map(work))).await.unwrap();
    }

    fn faults(&self) -> (usize, usize) {
        (self.overlaps.get(), self.falls.get())
    }

    fn lowest(&self) -> u64 {
        self.names.iter().map(|(_, highest)| highest.get().unwrap().into()).min().unwrap()
    }
}

async fn client(url: &str) -> Locks {
    fencelock::connect(url).await.unwrap()
}

async fn probe(url: &str) -> u64 {
    client(url).await.lock("probe").await.unwrap().token().into()
}

/// Moves Redis's tokens on by a day, while `fleet` is at work.
async fn pass_a_day(redis: &Single, url: &str, resource: &Resource, fleet: &[&Code]) {
    let jump = async {
        let ticket = probe(url).await - config(url).token_offset() + DAY;
        redis.server.run(&format!("SET {}:fencelock:ticket {ticket}", config(url).prefix())).await;
    };
    tokio::join!(resource.serve(fleet), jump);
    resource.serve(fleet).await;
}

#[tokio::test]
async fn a_move_from_redis_and_back_has_one_holder_and_rising_tokens() {
    let (redis, zookeeper) = tokio::join!(REDIS.get(), SINGLE.get());
    let (old, resource) = (isolated(&redis.url(), Duration::from_secs(6)), Resource::default());
    let cut_over = probe(&old).await + DAY;
    let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    assert!(clock.abs_diff((cut_over - DAY).into()) < PATIENCE.as_micros(), "tokens follow it");
    let new = format!("{}&token_offset={cut_over}", fresh(&zookeeper.url(), 20));
    let both = async || {
        let pick = move |old: Token, new: Token| if u64::from(old) < cut_over { old } else { new };
        Code::Both(client(&old).await, client(&new).await, Box::new(pick))
    };
    let (before, after) = (Code::One(client(&old).await), Code::One(client(&new).await));
    let (both, also_both) = (both().await, both().await);
    resource.serve(&[&before, &both]).await;
    assert!(resource.lowest() < cut_over);
    pass_a_day(&redis, &old, &resource, &[&both, &also_both]).await;
    resource.serve(&[&both, &after]).await;
    assert!(resource.lowest() > cut_over);
    assert_eq!(resource.faults(), (0, 0));

    let back = format!("{old}&token_offset={}", probe(&new).await);
    let cut_over = probe(&back).await + DAY;
    let both = async || {
        let pick = move |old: Token, new: Token| if u64::from(new) < cut_over { old } else { new };
        Code::Both(client(&new).await, client(&back).await, Box::new(pick))
    };
    let (both, also_both) = (both().await, both().await);
    resource.serve(&[&after, &both]).await;
    assert!(resource.lowest() < cut_over);
    pass_a_day(&redis, &back, &resource, &[&both, &also_both]).await;
    resource.serve(&[&both, &Code::One(client(&back).await)]).await;
    assert!(resource.lowest() > cut_over);
    assert_eq!(resource.faults(), (0, 0));
}

#[tokio::test]
async fn changing_only_the_url_gives_two_holders_and_falling_tokens() {
    let (redis, zookeeper) = tokio::join!(REDIS.get(), SINGLE.get());
    let before = Code::One(client(&isolated(&redis.url(), Duration::from_secs(6))).await);
    let after = Code::One(client(&fresh(&zookeeper.url(), 20)).await);
    let resource = Resource::default();
    let fails = || async {
        resource.serve(&[&before, &after]).await;
        matches!(resource.faults(), (1.., 1..)).then_some(())
    };
    eventually("the resource has seen both faults", fails).await;
}
