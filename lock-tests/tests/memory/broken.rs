//! The suite must catch each of these faults. It runs under the paused clock, so waits cost nothing.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_core::store::{Claim, Moment, Op, Page, State, StoreError, Target, Wake};
use lock_core::{Config, DistributedLock, Mode, Queue, Token};
use lock_tests::suite::{Case, cases};
use lock_tests::{Harness, Memory};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    GrantsTwice,
    ReleasesAnother,
    ReusesToken,
    NeverExpires,
    ServesOutOfOrder,
    PromisesTooMuch,
    IgnoresCase,
    KeepsClaims,
    PromisesAWholeLease,
    NeverSweeps,
    RefusesARepeatedTry,
    AcceptsEveryOffset,
    HidesTheOffsetFromOldClients,
    /// This is no fault, since a backend may leave the method out.
    KeepsNoOffset,
}

/// A claim that joined, and the client that made it.
type Joined = (Claim, Arc<dyn DistributedLock>);

#[derive(Clone)]
struct Broken {
    fault: Fault,
    memory: Memory,
    joined: Arc<Mutex<Vec<Joined>>>,
}

struct Client {
    broken: Broken,
    config: Config,
    inner: Arc<dyn DistributedLock>,
    first_offset: OnceLock<u64>,
}

#[async_trait]
impl Harness for Broken {
    fn url(&self) -> String {
        self.memory.url()
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        let endless = format!("memory://?prefix={}&lease=24h&max_lease=24h", config.prefix());
        let inner = self.memory.open(if self.fault == Fault::NeverExpires {
            endless.parse().unwrap()
        } else {
            config.clone()
        });
        Arc::new(Client { broken: self.clone(), config, inner, first_offset: OnceLock::new() })
    }

    async fn stored(&self, config: &Config) -> usize {
        let unswept =
            if self.fault == Fault::NeverSweeps { self.joined.lock().unwrap().len() } else { 0 };
        self.memory.stored(config).await + unswept
    }
}

impl Client {
    async fn apply_one(&self, mut op: Op) -> Result<State, StoreError> {
        let others: Vec<_> = self
            .broken
            .joined
            .lock()
            .unwrap()
            .iter()
            .filter(|(claim, _)| claim.name == op.claim().name && claim != op.claim())
            .cloned()
            .collect();
        match (self.broken.fault, &mut op) {
            (Fault::GrantsTwice, Op::Join(claim) | Op::Try(claim))
                if claim.mode == Mode::Exclusive =>
            {
                claim.mode = Mode::Slots(2)
            }
            (Fault::IgnoresCase, Op::Join(claim) | Op::Try(claim)) => {
                claim.name = claim.name.to_lowercase().into()
            }
            (Fault::KeepsClaims, Op::Withdraw(_)) => return Ok(State::Withdrawn),
            // Like a bare DEL: a withdrawal that finds no claim of its own deletes the holder.
            (Fault::ReleasesAnother, Op::Withdraw(claim))
                if self.state(claim).await == State::Gone =>
            {
                for (other, _) in others {
                    if matches!(self.state(&other).await, State::Held { .. }) {
                        return self.inner.apply(&[Op::Withdraw(other)]).await.remove(0);
                    }
                }
            }
            // The newest waiter goes first.
            (Fault::ServesOutOfOrder, Op::Join(claim)) if others.len() < 50 => {
                let state = self.inner.apply(&[Op::Join(claim.clone())]).await.remove(0);
                for (other, client) in others.into_iter().rev() {
                    if matches!(self.state(&other).await, State::Waiting { .. }) {
                        client.apply(&[Op::Withdraw(other.clone()), Op::Join(other)]).await;
                    }
                }
                self.broken.joined.lock().unwrap().push((claim.clone(), self.inner.clone()));
                return state;
            }
            (Fault::ReleasesAnother, Op::Join(claim) | Op::Try(claim)) => {
                self.broken.joined.lock().unwrap().push((claim.clone(), self.inner.clone()))
            }
            (Fault::RefusesARepeatedTry, Op::Try(claim))
                if matches!(self.state(claim).await, State::Waiting { .. }) =>
            {
                return Ok(State::Busy);
            }
            // A claim counts as stored until a request on its name finds it gone.
            (Fault::NeverSweeps, op) => {
                let state = self.inner.apply(std::slice::from_ref(op)).await.remove(0);
                let mut live = Vec::new();
                for joined in others.into_iter().chain([(op.claim().clone(), self.inner.clone())]) {
                    if self.state(&joined.0).await != State::Gone {
                        live.push(joined);
                    }
                }
                let mut joined = self.broken.joined.lock().unwrap();
                joined.retain(|(claim, _)| claim.name != op.claim().name);
                joined.extend(live);
                return state;
            }
            _ => {}
        }
        self.inner.apply(&[op]).await.remove(0).map(|state| self.distort(state))
    }

    async fn state(&self, claim: &Claim) -> State {
        self.inner.apply(&[Op::Check(claim.clone())]).await.remove(0).unwrap()
    }

    fn distort(&self, state: State) -> State {
        let lease = self.config.lease();
        match (self.broken.fault, state) {
            (Fault::ReusesToken, State::Held { token, until }) => {
                State::Held { token: Token::try_from(u64::from(token).div_ceil(2)).unwrap(), until }
            }
            (Fault::NeverExpires | Fault::PromisesAWholeLease, State::Held { token, .. }) => {
                State::Held { token, until: Moment::now() + lease }
            }
            (Fault::PromisesTooMuch, State::Held { token, until }) => {
                State::Held { token, until: until + lease / 2 }
            }
            _ => state,
        }
    }
}

#[async_trait]
impl DistributedLock for Client {
    fn config(&self) -> &Config {
        &self.config
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.inner.connect().await
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        let mut results = Vec::new();
        for op in ops {
            results.push(self.apply_one(op.clone()).await);
        }
        results
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        self.inner
            .renew(claims)
            .await
            .into_iter()
            .map(|result| result.map(|state| self.distort(state)))
            .collect()
    }

    async fn changed(&self) -> Wake {
        self.inner.changed().await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        self.inner.inspect(name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.inner.list(prefix, cursor).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        self.inner.revoke(name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.inner.stamp(name, keep).await
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        // A store with some latency lets racing clients all read before any of them writes.
        let stamped = self.inner.stamped(name).await;
        tokio::task::yield_now().await;
        stamped
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        let recorded = self.inner.token_offset(proposed).await?;
        Ok(match self.broken.fault {
            Fault::KeepsNoOffset => proposed,
            Fault::AcceptsEveryOffset if proposed != 0 => proposed,
            Fault::HidesTheOffsetFromOldClients => *self.first_offset.get_or_init(|| recorded),
            _ => recorded,
        })
    }
}

async fn passes(fault: Fault, case: impl AsyncFnOnce(&Case)) -> bool {
    let broken = Broken { fault, memory: Memory::default(), joined: Arc::default() };
    AssertUnwindSafe(Case::run(broken, case)).catch_unwind().await.is_ok()
}

/// Each case passes through the same wrapper without the fault, so it is the fault that it catches.
macro_rules! catches {
    ($($test:ident: $fault:ident by $($case:ident),+;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {$(
            assert!(passes(Fault::None, cases::$case).await, "{} fails a sound backend", stringify!($case));
            assert!(!passes(Fault::$fault, cases::$case).await, "{} misses the fault", stringify!($case));
        )+}
    )*};
}

catches! {
    catches_a_double_grant: GrantsTwice by held_lock_is_busy_until_released, contenders_never_overlap_and_tokens_rise, lock_all_never_deadlocks, single_flight_loads_once, cooldown_runs_a_job_once, store_follows_the_admission_rule;
    catches_the_release_of_anothers_claim: ReleasesAnother by loss_is_told_before_the_next_grant, unknown_claim_changes_nothing;
    catches_a_reused_token: ReusesToken by tokens_rise_across_idle_times, contenders_never_overlap_and_tokens_rise, one_batch_keeps_its_order;
    catches_a_claim_that_never_expires: NeverExpires by loss_is_told_before_the_next_grant, dead_waiters_cost_one_lease, late_claim_expires, dead_reader_expires_beside_a_living_one, semaphore_fills_and_never_overflows, leader_is_replaced_and_campaigns_again;
    catches_service_out_of_order: ServesOutOfOrder by waiters_are_served_in_order, one_batch_keeps_its_order, long_wait_keeps_its_place, readers_and_writers_take_turns, takeover_keeps_its_place;
    catches_a_lease_that_is_promised_too_long: PromisesTooMuch by loss_is_told_before_the_next_grant, claim_stays_until_the_time_it_was_told;
    catches_a_check_that_promises_a_whole_lease: PromisesAWholeLease by claim_stays_until_the_time_it_was_told;
    catches_claims_that_are_never_swept: NeverSweeps by crashed_client_leaves_nothing;
    catches_a_repeated_try_that_says_busy: RefusesARepeatedTry by store_follows_the_admission_rule;
    catches_two_offsets_that_both_win: AcceptsEveryOffset by one_token_offset_wins_and_is_adopted;
    catches_an_offset_that_a_running_client_misses: HidesTheOffsetFromOldClients by one_token_offset_wins_and_is_adopted;
    catches_names_that_ignore_case: IgnoresCase by similar_names_are_separate_locks, listing_goes_by_prefix;
    catches_a_withdrawal_that_does_nothing: KeepsClaims by try_right_after_a_drop_succeeds, cancelled_waiter_leaves_no_claim, cancellation_at_any_step_frees_the_lock, cancelled_release_still_releases, run_releases_on_every_path, close_ends_guards_and_waiters, guard_drops_outside_a_runtime, timeout_says_busy_and_leaves;
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_keeps_no_offset_skips_that_case() {
    assert!(passes(Fault::KeepsNoOffset, cases::one_token_offset_wins_and_is_adopted).await);
}
