//! Faults of processes and of the network, written once and run on each kind of server.
#![cfg(feature = "servers")]

mod blocking;
mod ending;
mod fleet;
mod network;
mod process;
mod recipes;
mod runtime;
mod slow;
mod stage;

macro_rules! on_each_server {
    ($($file:ident::$case:ident,)*) => {
        on_each_server!(redis: $($file::$case,)*);
        on_each_server!(zookeeper: $($file::$case,)*);
        on_each_server!(mysql: $($file::$case,)*);
        on_each_server!(postgres: $($file::$case,)*);
    };
    ($backend:ident: $($file:ident::$case:ident,)*) => {
        mod $backend {
            use std::sync::Arc;

            use lock_tests::servers::{Setup, Shared, $backend::single};

            async fn start() -> Arc<dyn Setup> {
                Arc::new(single().await)
            }

            static SERVER: Shared<Arc<dyn Setup>> = Shared::new(|| Box::pin(start()));

            $(#[tokio::test]
            async fn $case() {
                let _turn = lock_tests::suite::turn(stringify!($case)).await;
                crate::stage::in_time(crate::$file::$case(&**SERVER.get().await)).await;
            })*

            #[tokio::test]
            async fn waiters_are_granted_after_the_server_restarts() {
                let _turn = lock_tests::suite::turn("restart").await;
                crate::stage::in_time(crate::network::outlive_a_restart(&*start().await)).await;
            }
        }
    };
}

on_each_server! {
    blocking::blocking_client_holds_while_its_thread_sleeps_and_leaves_nothing,
    runtime::lock_is_kept_on_a_blocked_single_threaded_runtime,
    runtime::lock_is_kept_while_one_of_two_workers_is_blocked,
    runtime::lock_is_kept_beside_500_busy_tasks,
    runtime::client_works_on_an_executor_that_is_not_tokio,
    runtime::client_outlives_the_runtime_that_made_it,
    ending::lock_is_free_once_main_has_returned,
    ending::lock_is_free_once_main_has_panicked,
    ending::process_exit_leaves_a_live_guard_alone,
    ending::forked_child_inherits_no_lock_and_spares_its_parent,
    slow::slow_link_connects_and_takes_and_keeps_a_lock,
    slow::load_of_held_locks_is_kept_over_a_slow_link,
    slow::cancelled_inspections_of_a_stalled_store_open_few_connections,
    process::eight_processes_lose_no_update,
    process::killed_holder_frees_its_lock_with_its_lease,
    process::holder_stopped_past_its_lease_wakes_to_a_lost_lock,
    process::wall_clocks_that_differ_and_jump_have_no_effect,
    network::lost_reply_leaves_one_claim,
    network::reply_lost_in_silence_delays_only,
    network::hung_holder_is_told_before_the_next_grant,
    network::client_leaves_connections_that_hang_for_ever,
    network::slow_network_loses_no_lock,
    network::store_that_refuses_is_an_error_and_not_busy,
    network::store_that_hangs_is_an_error_and_not_busy,
    network::ready_replaces_a_closed_connection_and_health_sees_a_silent_store,
    network::lock_passes_inside_a_client_without_the_store,
    network::short_refusal_loses_no_lock_and_no_place,
    network::short_hang_loses_no_lock_and_no_place,
    network::load_of_waiters_needs_no_connection_each,
    recipes::thousand_callers_load_once,
    recipes::killed_loader_has_one_successor,
    recipes::failing_origin_gets_at_most_two_loads_from_each_process,
    recipes::stopped_store_lets_each_process_load_once,
    recipes::job_started_by_five_processes_runs_once,
    recipes::semaphore_of_three_fills_and_never_overflows,
    recipes::killed_leader_has_one_successor,
    recipes::fenced_transfers_keep_the_sum_and_refuse_a_stale_write,
}

/// A file has no network, and no server to restart. Each case has a file of its own, since a process
/// that is stopped can hold up everyone who shares its file.
macro_rules! on_a_file {
    ($($file:ident::$case:ident,)*) => {
        $(#[tokio::test]
        async fn $case() {
            let _turn = lock_tests::suite::turn(stringify!($case)).await;
            let setup = lock_tests::servers::sqlite::single().await;
            crate::stage::in_time(crate::$file::$case(&setup)).await;
        })*
    };
}

mod sqlite {
    on_a_file! {
        blocking::blocking_client_holds_while_its_thread_sleeps_and_leaves_nothing,
        runtime::lock_is_kept_on_a_blocked_single_threaded_runtime,
        runtime::client_works_on_an_executor_that_is_not_tokio,
        runtime::client_outlives_the_runtime_that_made_it,
        ending::lock_is_free_once_main_has_returned,
        ending::lock_is_free_once_main_has_panicked,
        ending::process_exit_leaves_a_live_guard_alone,
        ending::forked_child_inherits_no_lock_and_spares_its_parent,
        process::eight_processes_lose_no_update,
        process::killed_holder_frees_its_lock_with_its_lease,
        process::holder_stopped_past_its_lease_wakes_to_a_lost_lock,
        process::wall_clocks_that_differ_and_jump_have_no_effect,
        recipes::thousand_callers_load_once,
        recipes::killed_loader_has_one_successor,
        recipes::job_started_by_five_processes_runs_once,
        recipes::semaphore_of_three_fills_and_never_overflows,
        recipes::killed_leader_has_one_successor,
    }
}
