//! What a cycle takes from the heap. Counting slows every allocation, so this is a feature.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Builder;

use super::workloads::{WIDE, cycles};
use crate::contenders::Contender;
use crate::figures::{number, print_head};
use crate::{chosen, label, servers};

const LENGTH: Duration = Duration::from_millis(400);

pub(crate) async fn run(options: servers::Options) -> Result<()> {
    let servers = options.start().await?;
    println!(
        "Allocations per cycle, and their bytes. They include the benchmark's name and two boxes."
    );
    print_head(["store", "contender", "solo", "solo, bytes", "wide", "wide, bytes"]);
    for server in &servers {
        for contender in chosen::<Contender>(&[]).into_iter().filter(|c| c.runs_on(server.store)) {
            let url = server.url.clone();
            let both =
                move || anyhow::Ok([count(contender, &url, 1)?, count(contender, &url, WIDE)?]);
            let figures = tokio::task::spawn_blocking(both).await??;
            let cells: Vec<_> = figures.into_iter().flatten().map(number).collect();
            println!("| {} | {} | {} |", server.store, label(contender), cells.join(" | "));
        }
    }
    Ok(())
}

/// The counter sees one thread, so the client has a runtime of one.
fn count(contender: Contender, url: &str, tasks: u32) -> Result<[f64; 2]> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(contender.connect(url, tasks))?;
    let run = || runtime.block_on(cycles(&client, tasks, true, LENGTH));
    let mut cycles = run();
    let heap = allocation_counter::measure(|| cycles = run());
    runtime.block_on(async move { client.finish().await })?;
    let cycles = cycles?;
    Ok([heap.count_total as f64 / cycles, heap.bytes_total as f64 / cycles])
}
