//! `fencelock check`.

use std::time::{Duration, Instant};

use fencelock::store::ClaimId;
use fencelock::{Error, Finding, Health, Locks, Safety};

use crate::columns::align;
use crate::exit::Exit;
use crate::output::{print, say};
use crate::text::{human, paused};

const RELAXED: &str = "relaxed: there is no pause, so a loss of data can give a lock two holders";

pub(crate) async fn check(locks: &Locks) -> Result<(), Exit> {
    let config = locks.config();
    let private = (config.scheme() == "memory")
        .then(|| "name a server: memory:// excludes no other process".into());
    let mut findings = vec![Finding { topic: "store", found: config.to_string(), fix: private }];
    findings.extend(locks.diagnose().await?);
    // Only a store that negotiates the lease need report it.
    if findings.iter().all(|finding| finding.topic != "lease") {
        let found = format!("{}, and {} at most", human(config.lease()), human(config.max_lease()));
        findings.push(Finding { topic: "lease", found, fix: None });
    }
    let trial = try_a_lock(locks).await.map(|found| findings.extend(found));

    let rows = findings.iter().flat_map(|Finding { topic, found, fix }| {
        let verdict = if fix.is_some() { "CHANGE" } else { "ok" };
        let fix = fix.iter().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
        [[verdict.into(), topic.to_string(), found.clone()]].into_iter().chain(fix)
    });
    let relaxed =
        (config.safety() == Safety::Relaxed).then(|| ["note", "safety", RELAXED].map(String::from));
    print(&align(["RESULT", "TOPIC", "FOUND"], rows.chain(relaxed)))?;
    match trial {
        // The store's settings are at fault, and not what was typed.
        Err(unfit @ Error::Config(_)) => Err(Exit::no(unfit)),
        Err(error) => Err(error.into()),
        Ok(()) if findings.iter().any(|finding| finding.fix.is_some()) => Err(Exit::silent(1)),
        Ok(()) => Ok(()),
    }
}

/// Takes a name that nobody else has, asks for it again, and releases it.
async fn try_a_lock(locks: &Locks) -> Result<[Finding; 2], Error> {
    if let Health::Paused(left) = locks.health().await {
        say(paused(left));
    }
    locks.ready().await?;
    let name = format!("fencelock-check-{}", ClaimId::random());
    let guard = locks.lock(&name).await?;
    let asked = Instant::now();
    let excludes = locks.try_lock(&name).await?.is_none();
    let round_trip = asked.elapsed();
    guard.release().await?;

    let (found, fix) = match excludes {
        true => ("granted, refused to a second claim, and released", None),
        false => ("granted twice", Some("name one primary: this address leads to several".into())),
    };
    Ok([Finding { topic: "lock", found: found.into(), fix }, speed(locks, round_trip)])
}

fn speed(locks: &Locks, round_trip: Duration) -> Finding {
    let limit = locks.config().request_timeout();
    let fix = (round_trip > limit / 2).then(|| {
        format!("raise lease and max_lease, or move closer: requests fail after {}", human(limit))
    });
    Finding { topic: "round trip", found: format!("{round_trip:.1?}"), fix }
}
