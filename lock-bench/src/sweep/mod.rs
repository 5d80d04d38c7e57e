//! Every feature in a base case, and in the cases that differ from it in one way.

mod cases;
mod commands;
mod stage;
mod tasks;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tokio::task::JoinSet;

use self::cases::{Api, Axes, Case};
use self::stage::{Feature, Stage};
use crate::figures::{duration, number, print_head};
use crate::relay::{self, Relay};
use crate::servers::{self, Server, Setup, Store};
use crate::{chosen, label};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    servers: servers::Options,
    /// Only these features
    #[arg(short, long, value_delimiter = ',')]
    feature: Vec<Feature>,
    /// How long each cell is timed for; a long queue gets up to three times that
    #[arg(short, long, default_value = "250ms", value_parser = duration)]
    length: Duration,
    #[command(flatten)]
    axes: Axes,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let (base, cases) = (options.axes.base()?, options.axes.cases()?);
    let setups: Vec<_> = cases.iter().map(|(_, case)| case.setup).collect();
    let servers = options.servers.start_as(&setups).await?;
    println!("Microseconds of wall time per operation. The base case is {base}.");
    if let Some((_, case)) = cases.iter().find(|(_, case)| !case.delay.is_zero()) {
        let added = number(relay::added_delay(case.delay)?);
        println!("The delay, as measured, adds {added} ms to a round trip.");
    }

    let mut failures = 0;
    for servers in servers.chunk_by(|a, b| a.store == b.store) {
        for server in servers.iter().filter(|server| server.is_cold()) {
            eprintln!("Warming {} up", server.store);
            // The members of an ensemble share the cores on which they compile.
            let length = Duration::from_secs(if server.setup == Setup::Single { 2 } else { 6 });
            for feature in [Feature::Fresh, Feature::Lock, Feature::Fresh] {
                time(server, feature, Case::WIDE, length).await?;
            }
        }
        let server = |case: &Case| servers.iter().find(|server| server.setup == case.setup);
        let columns: Vec<_> =
            cases.iter().filter_map(|(title, case)| Some((title, *case, server(case)?))).collect();
        let store = servers.first().map(|server| server.store).as_ref().map(Store::to_string);
        print_head(store.into_iter().chain(columns.iter().map(|column| column.0.clone())));

        for feature in chosen(&options.feature) {
            let mut cells = vec![label(feature)];
            for &(title, case, server) in &columns {
                cells.push(match time(server, feature, case, options.length).await {
                    Ok(micros) => micros.map(number).unwrap_or_default(),
                    Err(error) => {
                        eprintln!("{}, {}, {title}: {error:#}", server.store, label(feature));
                        failures += 1;
                        "**failed**".into()
                    }
                });
            }
            println!("| {} |", cells.join(" | "));
        }
    }
    ensure!(failures == 0, "{failures} cells failed");
    Ok(())
}

/// One cell, on new clients. It is empty if the API lacks the feature, or the store has no link to delay.
async fn time(
    server: &Server,
    feature: Feature,
    case: Case,
    length: Duration,
) -> Result<Option<f64>> {
    if case.api == Api::Command && commands::words(feature).is_none() {
        return Ok(None);
    }
    if server.store == Store::Sqlite && !case.delay.is_zero() {
        return Ok(None);
    }
    let relay = (!case.delay.is_zero()).then(|| Relay::start(&server.url, case.delay));
    let relay = relay.transpose()?;
    let url = relay.as_ref().map_or(&server.url, |relay| &relay.url);

    let stage = Arc::new(Stage::new(feature, case));
    let holder = fencelock::connect(server.url.as_str()).await?;
    let _guards = stage.prepare(&holder).await?;
    let mut crowd = JoinSet::new();
    let closed = stage.gate.write().await;
    let close = match case.api {
        Api::Async => tasks::start(url, &stage, &mut crowd).await?,
        Api::Blocking => threads::start(url, &stage, &mut crowd)?,
        Api::Command => commands::start(url, &stage, &mut crowd),
    };
    drop(closed);
    let micros = stage.time(&mut crowd, length).await;

    // A thread cannot be aborted, but it stops waiting when its client closes.
    crowd.abort_all();
    let closed = close.await;
    crowd.shutdown().await;
    holder.close().await?;
    let micros = micros?;
    closed.map(|()| Some(micros))
}
