//! The checker on made-up histories.

use std::time::Duration;

use super::{BRISK, History, Party, Violation, WORKERS};
use crate::worker::Access::{self, Exclusive, Shared, Slots};
use crate::worker::{Grant, Report};

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn grant(access: Access, token: u64, from: u64) -> Grant {
    Grant { worker: 0, name: "a".into(), access, token, asked: at(from), from: at(from) }
}

/// A finished history of guards, each with its access, token, start and end.
fn history(guards: &[(Access, u64, u64, u64)]) -> History {
    let mut history = History { done: WORKERS, ..History::default() };
    for &(access, token, from, until) in guards {
        history.record(Report::Held(grant(access, token, from), at(from)));
        history.record(Report::Held(grant(access, token, from), at(until)));
    }
    history
}

fn overlaps(history: &History) -> bool {
    history.violations().iter().any(|violation| matches!(violation, Violation::Overlap(_)))
}

#[test]
fn guards_in_turn_pass_in_whatever_order_they_are_reported() {
    let guards = [(Exclusive, 9, 8, 9), (Shared, 3, 3, 6), (Shared, 2, 4, 7), (Exclusive, 1, 1, 2)];
    assert_eq!(history(&guards).violations(), []);
}

#[test]
fn guards_of_different_names_may_overlap() {
    let mut history = history(&[(Exclusive, 2, 1, 5)]);
    history.record(Report::Held(Grant { name: "b".into(), ..grant(Exclusive, 1, 2) }, at(3)));
    assert_eq!(history.violations(), []);
}

#[test]
fn long_guard_overlaps_each_that_begins_within_it() {
    let history = history(&[(Exclusive, 1, 1, 9), (Exclusive, 2, 2, 3), (Exclusive, 3, 5, 6)]);
    let with = |token, from| {
        let long = (grant(Exclusive, 1, 1), at(9));
        Violation::Overlap(vec![long, (grant(Exclusive, token, from), at(from + 1))])
    };
    assert_eq!(history.violations(), [with(2, 2), with(3, 5)]);
}

#[test]
fn overlap_agrees_with_a_count_at_every_moment() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mix = &[Slots(2), Shared, Exclusive][..rng.usize(1..=3)];
        let guards: Vec<_> = (0..rng.u64(1..6))
            .map(|token| (*rng.choice(mix).unwrap(), token, rng.u64(..20), rng.u64(..6)))
            .map(|(access, token, from, length)| (access, token, from, from + length))
            .collect();
        let conflict = (0..30).any(|moment| {
            let held = guards.iter().filter(|guard| (guard.2..=guard.3).contains(&moment));
            let held: Vec<Access> = held.map(|guard| guard.0).collect();
            held.len() > 1 && held != [Slots(2); 2] && held.iter().any(|&access| access != Shared)
        });
        assert_eq!(overlaps(&history(&guards)), conflict, "seed {seed}: {guards:?}");
    }
}

#[test]
fn exclusive_token_must_exceed_every_earlier_one() {
    let history = history(&[(Shared, 5, 1, 2), (Shared, 3, 3, 4), (Exclusive, 5, 5, 6)]);
    let fell = Violation::TokenFell(grant(Shared, 5, 1), grant(Exclusive, 5, 5));
    assert_eq!(history.violations(), [fell]);
}

#[test]
fn late_write_is_refused_unless_its_token_was_reused() {
    let late_write = |newer_token| {
        let (old, new) = (grant(Exclusive, 1, 1), grant(Exclusive, newer_token, 5));
        let mut history = history(&[]);
        [&old, &new, &old]
            .into_iter()
            .for_each(|grant| history.record(Report::Write(grant.clone())));
        (history.refused, history.violations())
    };
    assert_eq!(late_write(2), (1, vec![]));
    let stale = Violation::StaleWrite(grant(Exclusive, 1, 5), grant(Exclusive, 1, 1));
    assert_eq!(late_write(1), (0, vec![stale]));
}

#[test]
fn every_worker_and_name_needs_a_grant_asked_for_after_the_healing() {
    let mut history = history(&[]);
    history.fault("restart".into(), at(1), at(5));
    let held = |worker: usize, name: &str, from: u64| {
        Report::Held(Grant { worker, name: name.into(), ..grant(Shared, 1, from) }, at(20))
    };
    history.record(Report::Held(Grant { asked: at(4), ..grant(Shared, 1, 7) }, at(20)));
    (1..BRISK.len())
        .for_each(|index| history.record(held(index.min(WORKERS - 1), BRISK[index], 6)));
    let stalled = Violation::Stalled(at(1), vec![Party::Worker(0), Party::Name(BRISK[0])]);
    assert_eq!(history.violations(), [stalled]);

    history.record(held(0, BRISK[0], 8));
    history.record(held(0, BRISK[0], 15));
    assert_eq!(history.violations(), []);
    assert!(history.to_string().contains("3.00  restart"), "{history}");
}

#[test]
fn errors_unfinished_workers_and_left_over_claims_are_violations() {
    let mut history = History { done: WORKERS - 1, left_over: 2, ..History::default() };
    history.record(Report::Failed("denied".into()));
    let expected =
        [Violation::Failed("denied".into()), Violation::Unfinished(1), Violation::LeftOver(2)];
    assert_eq!(history.violations(), expected);
}

#[test]
fn failure_shows_its_seed_the_guards_and_the_fault_before() {
    let mut history =
        History { seed: 77, ..history(&[(Exclusive, 1, 1, 5), (Exclusive, 2, 4, 6)]) };
    history.fault("restart".into(), at(2), at(3));
    let shown = history.to_string();
    for part in ["seed 77", "1.0000s to 5.0000s  worker 0", "token 2", "3.0000s  fault: restart"] {
        assert!(shown.contains(part), "{part:?} is not in {shown}");
    }
}
