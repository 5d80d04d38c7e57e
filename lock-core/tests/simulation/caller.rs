//! A task that uses locks at random, and checks what each call returns.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use lock_core::{Error, Guard, Held, Locks, Loss, Mode};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use crate::world::{Call, LEASE, PROMPT, TAKEOVER_AGE, Weather, World};

pub(crate) struct Caller {
    pub world: Arc<World>,
    pub locks: Locks,
    pub client: usize,
    pub number: usize,
    pub rng: Rng,
}

impl Caller {
    pub(crate) async fn run(mut self) {
        for _ in 0..self.rng.u8(2..6) {
            sleep(self.span() / 4).await;
            match self.rng.u8(..40) {
                0 => self.close().await,
                1..4 => self.drop_and_try().await,
                _ => self.lock().await,
            }
        }
    }

    /// From nothing to two leases, and mostly short.
    fn span(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(..2 * LEASE.as_millis() as u64) >> self.rng.u8(..12))
    }

    fn sometimes_a_span(&mut self) -> Option<Duration> {
        (self.rng.u8(..4) == 0).then(|| self.span() + Duration::from_millis(1))
    }

    /// Cancels one call in four, a few task switches after some step of the network.
    async fn or_cancel<T>(&mut self, call: impl Future<Output = T>) -> Option<T> {
        let (cancels, steps, switches) =
            (self.rng.u8(..4) == 0, self.rng.u8(..8), self.rng.u8(..4));
        let cancel = async {
            yield_now().await;
            for _ in 0..steps {
                let _ = timeout(LEASE, self.world.stepped.notified()).await;
            }
            for _ in 0..switches {
                yield_now().await;
            }
        };
        tokio::select! {
            biased;
            () = cancel, if cancels => None,
            output = call => Some(output),
        }
    }

    async fn lock(&mut self) {
        let names: &[&str] =
            [&["a"][..], &["a"], &["a"], &["b"], &["a", "b"], &["b", "a"]][self.rng.usize(..6)];
        let mode =
            [Mode::Exclusive, Mode::Exclusive, Mode::Shared, Mode::Slots(2)][self.rng.usize(..4)];
        // With no time to wait it is `try_lock`, but for the form of its result.
        let patience =
            self.sometimes_a_span().or((self.rng.u8(..5) == 0).then_some(Duration::ZERO));
        let (max_hold, takes_over) =
            (self.sometimes_a_span(), self.world.has_takeovers && self.rng.bool());

        let mut request = self.locks.lock_all(names);
        request = match mode {
            Mode::Exclusive => request,
            Mode::Shared => request.shared(),
            Mode::Slots(slots) => request.slots(slots),
        };
        request = patience.into_iter().fold(request, |request, span| request.timeout(span));
        request = max_hold.into_iter().fold(request, |request, span| request.max_hold(span));
        if takes_over {
            request = request.takeover_after(TAKEOVER_AGE);
        }
        let (client, at) = (self.client, Instant::now());
        let step = self.world.log(format!(
            "client {client} calls for {names:?}, {mode}, timeout {patience:?}, max_hold {max_hold:?}"
        ));
        let names = names.iter().map(|name| name.to_string()).collect();
        let call = Call { client, names, mode, at, step };

        let result = self.or_cancel(request.into_future()).await;
        if let (Some(patience), false) = (patience, takes_over) {
            // A try may wait for a batch that hangs, and then hang itself, for each name.
            let slack = if self.world.weather == Weather::Storm { LEASE * 3 } else { PROMPT };
            self.world.expect(at.elapsed() < patience + slack, || format!("call {step} is late"));
        }
        match result {
            None => _ = self.world.log(format!("call {step} is cancelled")),
            Some(Ok(guard)) => {
                self.world.granted(&call, &guard);
                self.hold(guard, max_hold).await;
            }
            Some(Err(Error::TimedOut { name, .. })) => {
                let heard = self.world.past().heard_busy.get(&(client, name)).copied();
                let confirmed = patience.is_some_and(|patience| heard >= Some(at + patience));
                self.world.expect(confirmed, || format!("call {step} is busy on nobody's word"));
            }
            Some(Err(error)) => self.explain(&error, None),
        }
    }

    async fn hold(&mut self, guard: Guard, max_hold: Option<Duration>) {
        tokio::spawn(watch(self.world.clone(), guard.held()));
        let (held, work, is_stuck) = (guard.held(), self.span(), self.rng.bool());
        let stop = async { if is_stuck { pending().await } else { held.lost().await } };
        let _ = timeout(work, stop).await;
        let overstays = max_hold.is_some_and(|limit| limit <= work) && held.is_held();
        self.world.expect(!overstays, || format!("{held:?} outlasts its max_hold"));
        if let Err(error) = held.check() {
            self.explain(&error, max_hold);
        }
        self.world.log(format!("letting go of {held:?}"));
        match self.rng.u8(..4) {
            0 => drop(guard),
            1 => drop(guard.release().now_or_never()),
            _ => {
                if let Some(Err(error)) = self.or_cancel(guard.release()).await {
                    self.explain(&error, max_hold);
                }
            }
        }
        self.world.expect(!held.is_held(), || format!("{held:?} outlives its guard"));
    }

    async fn drop_and_try(&mut self) {
        let name = format!("own {}", self.number);
        drop(self.or_cancel(self.locks.lock(&name).into_future()).await);
        match self.locks.try_lock(&name).await {
            Ok(guard) => {
                let in_order = guard.is_some() || self.world.weather == Weather::Storm;
                self.world.expect(in_order, || format!("{name} is busy after its drop"));
            }
            Err(error) => self.explain(&error, None),
        }
    }

    async fn close(&mut self) {
        self.world.log(format!("client {} closes", self.client));
        self.world.past().closed.push(self.client);
        let locks = self.locks.clone();
        if let Some(Err(error)) = self.or_cancel(locks.close()).await {
            self.explain(&error, None);
        }
    }

    /// Every error needs a cause.
    fn explain(&self, error: &Error, max_hold: Option<Duration>) {
        let has_cause = match error {
            Error::Closed | Error::Lost { cause: Loss::Closed, .. } => {
                self.world.past().closed.contains(&self.client)
            }
            Error::Lost { cause: Loss::MaxHold, .. } => max_hold.is_some(),
            Error::Lost { cause: Loss::Revoked, .. } => self.world.has_takeovers,
            Error::Lost { cause: Loss::Expired | Loss::Gone, .. } | Error::Unavailable { .. } => {
                self.world.weather == Weather::Storm
            }
            _ => false,
        };
        self.world.expect(has_cause, || format!("client {}, for no cause: {error}", self.client));
    }
}

/// `lost` fires by the guard's deadline, give or take the timer's millisecond, and the claim goes.
async fn watch(world: Arc<World>, held: Held) {
    let loss = held.lost().await;
    let late = Instant::now().into_std().saturating_duration_since(held.valid_until());
    world.expect(late <= Duration::from_millis(2), || format!("{held:?} is told {late:?} late"));
    world.expect(!held.is_held(), || format!("{held:?} is held after its loss"));

    // Only a revoked claim stays, so that its work can wind down.
    sleep(PROMPT).await;
    let Error::Lost { name, cause, .. } = loss else { return };
    let stays = held.token_of(&name).and_then(|token| world.holder(&name, token)).is_some();
    let may_stay = cause == Loss::Revoked || world.weather == Weather::Storm;
    world.expect(!stays || may_stay, || format!("{held:?} stays in the store after: {cause}"));
}
