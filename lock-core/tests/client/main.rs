//! What one client does whatever its store: outages, runtimes, memory and configuration.
#![cfg(test)]

mod bounds;
mod combined;
mod config;
mod heap;
mod memory;
mod offset;
mod outage;
mod properties;
mod runtime;
mod stub;
