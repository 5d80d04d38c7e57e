//! What one client does whatever its store: outages, runtimes, memory and configuration.
#![cfg(test)]

mod bounds;
mod claim_queue;
mod combined;
mod config;
mod epoch_record;
mod heap;
mod maintenance;
mod memory;
mod offset;
mod outage;
mod panics;
mod partitions;
mod properties;
mod remote;
mod runtime;
mod stub;
