//! The figures, and how they stand to the targets.

use std::collections::BTreeSet;

use super::Samples;
use super::workloads::Figure::{self, HandOff, HotRate, HotWait, Wide};
use crate::contenders::Contender::{
    self, BareCommands, BareRow, Fencelock, Rslock, ZookeeperClient,
};
use crate::figures::{median, number, print_head, spread, verdict};
use crate::label;
use crate::servers::Store::{self, MySql, Redis, ZooKeeper};

/// fencelock's figure over the peer's: at least this for a rate, and at most this for a time.
const TARGETS: [(Store, Figure, Contender, f64); 13] = [
    (Redis, Wide, Rslock, 2.0),
    (Redis, Wide, BareCommands, 1.2),
    (Redis, HandOff, Rslock, 0.01),
    (Redis, HotWait, Rslock, 0.067),
    (Redis, HotRate, Rslock, 0.9),
    (MySql, Wide, BareRow, 7.0),
    (MySql, HandOff, BareRow, 0.05),
    (MySql, HotWait, BareRow, 0.1),
    (MySql, HotRate, BareRow, 0.8),
    (ZooKeeper, Wide, ZookeeperClient, 12.0),
    (ZooKeeper, HandOff, ZookeeperClient, 1.1),
    (ZooKeeper, HotWait, ZookeeperClient, 1.1),
    (ZooKeeper, HotRate, ZookeeperClient, 0.95),
];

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
    let row = |&(store, figure, peer, target): &(Store, Figure, Contender, f64)| {
        let ratio = median(samples.get(&(store, Fencelock, figure))?)
            / median(samples.get(&(store, peer, figure))?);
        let (sign, met) =
            if figure.is_time() { ('≤', ratio <= target) } else { ('≥', ratio >= target) };
        let (title, peer, ratio, met) = (figure.title(), label(peer), number(ratio), verdict(met));
        Some(format!("| {store} | {title} | {peer} | {ratio}× | {sign} {target}× | {met} |"))
    };
    let rows: Vec<String> = TARGETS.iter().filter_map(row).collect();
    if !rows.is_empty() {
        print_head(["store", "figure", "against", "ratio", "target", "result"]);
        println!("{}", rows.join("\n"));
    }
}
