//! The figures, and how they stand to the targets.

use std::collections::BTreeSet;

use super::Samples;
use super::workloads::Figure::{self, Busy, HandOff, HotRate, HotWait, Many, Near, Wide};
use crate::contenders::Contender::{
    self, AdvisoryLock, BareCommands, BareRow, Fencelock, Rslock, ZookeeperClient,
};
use crate::figures::{median, number, print_head, spread, verdict};
use crate::label;
use crate::servers::Store::{self, MySql, Postgres, Redis, ZooKeeper};

/// fencelock's figure over the peer's: at least this for a rate, and at most this for a time.
const TARGETS: [(Store, Figure, Contender, f64); 27] = [
    (Redis, Busy, Rslock, 3.0),
    (Redis, Wide, Rslock, 2.0),
    (Redis, Wide, BareCommands, 1.2),
    (Redis, Near, Rslock, 0.85),
    (Redis, HandOff, Rslock, 0.01),
    (Redis, HotWait, Rslock, 0.067),
    (Redis, HotRate, Rslock, 0.9),
    (MySql, Busy, BareRow, 15.0),
    (MySql, Wide, BareRow, 7.0),
    (MySql, Near, BareRow, 0.9),
    (MySql, HandOff, BareRow, 0.05),
    (MySql, HotWait, BareRow, 0.1),
    (MySql, HotRate, BareRow, 0.8),
    (Postgres, Busy, BareRow, 10.0),
    (Postgres, Busy, AdvisoryLock, 2.0),
    (Postgres, Wide, BareRow, 8.0),
    (Postgres, Wide, AdvisoryLock, 2.0),
    (Postgres, Near, BareRow, 1.0),
    (Postgres, HandOff, BareRow, 0.02),
    (Postgres, HotWait, BareRow, 0.1),
    (Postgres, HotRate, BareRow, 0.95),
    (ZooKeeper, Busy, ZookeeperClient, 8.0),
    (ZooKeeper, Wide, ZookeeperClient, 12.0),
    (ZooKeeper, Near, ZookeeperClient, 2.0),
    (ZooKeeper, HandOff, ZookeeperClient, 1.1),
    (ZooKeeper, HotWait, ZookeeperClient, 1.1),
    (ZooKeeper, HotRate, ZookeeperClient, 0.95),
];

/// On each of these stores, many names may take at most this many times as long as one.
const MANY_TARGET: ([Store; 4], f64) = ([Redis, MySql, Postgres, ZooKeeper], 10.0);

/// Prints nothing if none of `figures` was measured.
pub(super) fn print_figures(samples: &Samples, figures: &[Figure]) {
    let keys = samples.keys().filter(|(_, _, figure)| figures.contains(figure));
    let rows: BTreeSet<_> = keys.map(|&(store, contender, _)| (store, contender)).collect();
    if !rows.is_empty() {
        print_head(["store", "contender"].into_iter().chain(figures.iter().map(|one| one.title())));
    }
    for (store, contender) in rows {
        let cell = |&figure: &Figure| match samples.get(&(store, contender, figure)) {
            Some(runs) if runs.len() == 1 => number(median(runs)),
            Some(runs) => format!("{} ±{:.0}%", number(median(runs)), spread(runs)),
            None if figure == HandOff && !contender.waits() => "does not wait".into(),
            None => String::new(),
        };
        let cells: Vec<_> = figures.iter().map(cell).collect();
        println!("| {store} | {} | {} |", label(contender), cells.join(" | "));
    }
}

/// Leaves out the targets for which either side did not run.
pub(super) fn print_targets(samples: &Samples) {
    let of = |store, contender, figure| Some(median(samples.get(&(store, contender, figure))?));
    let row = |store: Store, figure: Figure, against: String, ratio: f64, target: f64| {
        let (sign, met) =
            if figure.is_time() { ('≤', ratio <= target) } else { ('≥', ratio >= target) };
        let (title, ratio, met) = (figure.title(), number(ratio), verdict(met));
        format!("| {store} | {title} | {against} | {ratio}× | {sign} {target}× | {met} |")
    };
    let to_peers = TARGETS.into_iter().filter_map(|(store, figure, peer, target)| {
        let ratio = of(store, Fencelock, figure)? / of(store, peer, figure)?;
        Some(row(store, figure, label(peer), ratio, target))
    });
    let (stores, most) = MANY_TARGET;
    let to_one_name = stores.into_iter().filter_map(|store| {
        Some(row(store, Many, "one name".into(), of(store, Fencelock, Many)?, most))
    });
    let rows: Vec<String> = to_peers.chain(to_one_name).collect();
    if !rows.is_empty() {
        print_head(["store", "figure", "against", "ratio", "target", "result"]);
        println!("{}", rows.join("\n"));
    }
}
