//! What a cycle takes from the heap. Counting slows every allocation, so this is a feature.

use std::alloc::System;
use std::time::Duration;

use anyhow::Result;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use super::workloads::{WIDE, cycles};
use crate::contenders::Contender;
use crate::figures::{number, print_head};
use crate::{chosen, label, servers};

/// It counts on all threads, and so on fencelock's I/O thread too.
#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const LENGTH: Duration = Duration::from_millis(400);

pub(crate) async fn run(options: servers::Options) -> Result<()> {
    let servers = options.start().await?;
    println!(
        "Allocations per cycle, and their bytes. They include the benchmark's name and two boxes."
    );
    print_head(["store", "contender", "solo", "solo, bytes", "wide", "wide, bytes"]);
    for server in &servers {
        for contender in chosen::<Contender>(&[]).into_iter().filter(|c| c.runs_on(server.store)) {
            let solo = count(contender, &server.url, 1).await?;
            let figures = [solo, count(contender, &server.url, WIDE).await?];
            let cells: Vec<_> = figures.into_iter().flatten().map(number).collect();
            println!("| {} | {} | {} |", server.store, label(contender), cells.join(" | "));
        }
    }
    Ok(())
}

async fn count(contender: Contender, url: &str, tasks: u32) -> Result<[f64; 2]> {
    let client = contender.connect(url, tasks).await?;
    // The first run opens the connections and grows the buffers.
    cycles(&client, tasks, true, LENGTH).await?;
    let region = Region::new(HEAP);
    let cycles = cycles(&client, tasks, true, LENGTH).await?;
    let heap = region.change();
    client.finish().await?;
    Ok([
        (heap.allocations + heap.reallocations) as f64 / cycles,
        heap.bytes_allocated as f64 / cycles,
    ])
}
