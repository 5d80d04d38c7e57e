//! Every case, as an async function over a [`Case`].

mod backend;
mod cleanup;
mod exclusion;
mod hand_off;
mod inspection;
mod load;
mod loss;
mod model;
mod modes;
mod offset;
mod order;
mod recipes;
mod several;
mod stuck;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt::Debug;
use std::future::{pending, ready};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use lock_core::store::{Claim, ClaimId, Moment, Op, State, StoreError};
use lock_core::{DistributedLock, Error, Guard, Held, Loss, MAX_NAME, Mode, Queue, Run, Term};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

pub use self::backend::*;
pub use self::cleanup::*;
pub use self::exclusion::*;
pub use self::hand_off::*;
pub use self::inspection::*;
pub use self::load::*;
pub use self::loss::*;
pub use self::model::*;
pub use self::modes::*;
pub use self::offset::*;
pub use self::order::*;
pub use self::recipes::*;
pub use self::several::*;
pub use self::stuck::*;
use super::case::{Case, LEASE, SHORT_LEASE};
use super::client::Client;
use super::link::LinkState;
use super::wait::{outcome, until};

/// A new exclusive claim, for a backend with no keeper.
fn claim(name: &str) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode: Mode::Exclusive }
}

/// How the lock was lost. It panics on any other result.
#[track_caller]
fn loss<T: Debug>(result: Result<T, Error>) -> Loss {
    match result {
        Err(Error::Lost { cause, .. }) => cause,
        other => panic!("the lock was not lost: {other:?}"),
    }
}

/// Calls a macro with the name of every case after its own arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! each_case {
    ($($callback:ident)::+, $($arguments:tt)*) => {
        $($callback)::+! {
            $($arguments)*
            store_follows_the_admission_rule
            unknown_claim_changes_nothing
            claim_stays_until_the_time_it_was_told
            crashed_client_leaves_nothing
            cancelled_waiter_leaves_no_claim
            cancellation_at_any_step_frees_the_lock
            cancelled_release_still_releases
            run_releases_on_every_path
            close_ends_guards_and_waiters
            guard_drops_outside_a_runtime
            lost_reply_makes_one_claim
            late_claim_expires
            held_lock_is_busy_until_released
            contenders_never_overlap_and_tokens_rise
            tokens_rise_across_idle_times
            similar_names_are_separate_locks
            bad_names_are_refused
            prefixes_keep_applications_apart
            try_right_after_a_drop_succeeds
            hand_offs_keep_the_order_across_clients
            hand_off_that_the_store_misses_ends_in_time
            hand_off_outlasts_a_late_revocation
            inspection_shows_the_queue
            listing_goes_by_prefix
            revoke_goes_by_token
            load_of_waiters_wakes_one_at_a_time
            load_of_names_leaves_nothing
            load_of_holders_lists_whole
            loss_is_told_before_the_next_grant
            run_drops_its_work_on_loss
            finished_work_survives_a_failed_release
            failed_renewal_keeps_the_lock
            short_outage_loses_nothing
            store_down_is_never_busy
            dead_waiters_cost_one_lease
            expired_waiter_joins_at_the_end
            readers_and_writers_take_turns
            writer_gets_in_among_endless_readers
            dead_reader_expires_beside_a_living_one
            semaphore_fills_and_never_overflows
            any_release_frees_a_slot
            slots_must_agree
            one_token_offset_wins_and_is_adopted
            waiters_are_served_in_order
            one_batch_keeps_its_order
            try_does_not_jump_the_queue
            long_wait_keeps_its_place
            release_wakes_the_next_waiter
            lost_wake_up_only_delays
            timeout_says_busy_and_leaves
            single_flight_loads_once
            single_flight_outlives_a_failed_loader
            single_flight_outlives_a_dead_loader
            cooldown_runs_a_job_once
            cooldown_counts_from_the_start
            cooldown_is_shown_and_cleared
            leader_is_replaced_and_campaigns_again
            leader_winds_down_under_the_lock
            lock_all_never_deadlocks
            lock_all_is_all_or_none
            only_an_owner_reenters
            max_hold_frees_a_stuck_lock
            takeover_waits_for_the_holder_to_let_go
            takeover_outlasts_a_holder_that_never_lets_go
            winner_of_a_takeover_is_not_taken_over
            takeover_keeps_its_place
            try_takes_over_only_an_old_holder
        }
    };
}
