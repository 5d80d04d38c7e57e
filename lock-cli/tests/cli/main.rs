//! The built binary, on real servers.
#![cfg(target_os = "linux")]
#![cfg(test)]

mod command;
mod crowd;
mod file;
mod flock;
mod inspect;
mod loss;
mod options;
mod signals;
mod stage;
mod stores;
mod terminal;

macro_rules! on {
    ($backend:ident: $($file:ident::$case:ident,)*) => {
        mod $backend {
            use std::sync::Arc;

            use lock_tests::servers::{PATIENCE, Setup, Shared, $backend::single};

            async fn start() -> Arc<dyn Setup> {
                Arc::new(single().await)
            }

            static SERVER: Shared<Arc<dyn Setup>> = Shared::new(|| Box::pin(start()));

            on!(@cases $($file::$case,)*
                options::holder_outlasts_its_lease_and_the_waiter_follows,
                inspect::status_and_list_show_holders_and_waiters,
                inspect::cooldown_is_shown_and_break_ends_it,
                inspect::check_finds_the_store_fit,
                loss::break_stops_all_work_before_the_next_grant,
                loss::sigkill_leaves_no_work_by_the_next_grant,
            );
        }
    };
    (@cases $($file:ident::$case:ident,)*) => {
        $(#[tokio::test]
        async fn $case() {
            let server = SERVER.get().await;
            let _turn = lock_tests::suite::turn(stringify!($case)).await;
            let stage = crate::stage::Stage::new(&*server).await;
            let case = tokio::time::timeout(2 * PATIENCE, crate::$file::$case(&stage));
            case.await.expect("the case ends");
        })*
    };
}

on!(mysql: loss::partition_stops_all_work_before_the_next_grant,);
on!(postgres: loss::partition_stops_all_work_before_the_next_grant,);
on!(zookeeper: loss::partition_stops_all_work_before_the_next_grant,);
on!(sqlite:);

// What does not depend on the store runs on one.
on!(redis:
    command::status_is_the_commands_or_128_plus_its_signal,
    command::command_that_cannot_start_gives_69,
    command::url_in_place_of_the_command_shows_no_password,
    command::url_without_a_password_is_a_name,
    command::script_without_an_interpreter_line_goes_to_the_shell,
    command::command_gets_its_arguments_input_and_variables,
    command::command_inherits_descriptors_and_ignored_signals_and_nothing_else,
    command::status_survives_an_ignored_sigchld,
    flock::options_and_statuses_are_those_of_flock,
    inspect::names_and_labels_cannot_command_the_terminal,
    inspect::default_label_names_the_program_without_its_arguments,
    inspect::watch_prints_each_change_once,
    inspect::break_hits_only_the_token_given,
    loss::partition_stops_all_work_before_the_next_grant,
    loss::sigkill_of_the_process_group_leaves_no_work_by_the_next_grant,
    loss::sigstop_leaves_no_work_by_the_next_grant,
    loss::killed_supervisor_leaves_no_work_by_the_next_grant,
    loss::break_under_a_cooldown_stops_all_work_and_leaves_no_stamp,
    loss::max_hold_stops_all_work_before_the_next_grant,
    loss::takeover_stops_all_work_before_the_next_grant,
    options::slots_admit_that_many,
    options::cooldown_skips_only_after_a_success,
    options::lock_is_held_for_what_the_command_leaves_behind,
    options::close_releases_and_spares_what_the_command_leaves_behind,
    signals::signal_is_passed_on_and_the_lock_held_until_the_command_ends,
    signals::signal_to_every_process_reaches_each_once,
    signals::second_signal_to_the_supervisor_too_is_passed_on,
    signals::signal_ends_what_the_command_leaves_behind,
    signals::work_cut_short_after_the_command_has_ended_is_no_success,
    signals::work_cut_short_by_a_signal_to_the_group_is_no_success,
    signals::signal_during_the_wait_withdraws_the_claim,
    terminal::wait_shows_holder_and_place_and_then_the_command_has_the_terminal,
    terminal::watch_draws_in_one_place,
    terminal::ctrl_c_reaches_the_command_once,
    terminal::ctrl_c_ends_the_calling_script,
);
