//! What one client does whatever its store: outages, runtimes, memory and configuration.
#![cfg(test)]

mod bounds;
mod claim_queue;
mod combined;
mod config;
mod cooldown;
mod epoch_record;
mod errors;
mod hand_off;
mod health;
mod heap;
mod lock_all;
mod maintenance;
mod memory;
mod offset;
mod outage;
mod panics;
mod partitions;
mod properties;
mod remote;
mod runtime;
mod single_flight;
mod stub;
mod work;
