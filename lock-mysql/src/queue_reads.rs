//! Reads the first rows of many queues in one request.
//!
//! One statement reads all the queues, so polling for 512 names is one index scan. Its limit is on
//! the total number of rows. If a long queue uses that up, the next request reads each of the
//! queues that were cut short with a statement of its own.

use std::collections::BTreeMap;

use foldhash::HashMap;
use lock_core::store::Claim;
use lock_core::{Config, Mode};

use crate::connection::Reply;
use crate::failure::Failure;
use crate::queue_head::QueueHead;
use crate::row::{self, Row};
use crate::sql::{BY_NAME, list, text};

/// How many rows of a queue to read at first. A waiter among them learns how near its turn is.
const HEAD_ROWS: usize = 32;

/// If the rows that were read of a queue were too few, the next read takes this many times more.
const GROWTH: usize = 8;

/// The queues that a request reads, and how many rows it wants of each.
#[derive(Default)]
pub(crate) struct QueueReads<'a> {
    together: BTreeMap<&'a str, usize>,
    separately: BTreeMap<&'a str, usize>,
}

impl<'a> QueueReads<'a> {
    /// Reads the claim's queue, far enough to get past the holders of a semaphore.
    pub(crate) fn read(&mut self, claim: &'a Claim) {
        let slots = if let Mode::Slots(slots) = claim.mode { slots as usize } else { 0 };
        if !self.contains(&claim.name) {
            self.together.insert(&claim.name, HEAD_ROWS.saturating_add(slots));
        }
    }

    /// Reads a queue again, and further than `last_read` went.
    pub(crate) fn read_further(&mut self, name: &'a str, last_read: &QueueHead) {
        self.separately.insert(name, HEAD_ROWS.max(last_read.rows.len() * GROWTH));
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.together.contains_key(name) || self.separately.contains_key(name)
    }

    pub(crate) fn scans(&self) -> Vec<Scan<'a>> {
        let limit = self.together.values().copied().fold(0, usize::saturating_add);
        let together = Scan { names: self.together.keys().copied().collect(), limit };
        let separate =
            self.separately.iter().map(|(&name, &limit)| Scan { names: vec![name], limit });
        separate.chain([together]).filter(|scan| !scan.names.is_empty()).collect()
    }
}

/// A read of some queues in the order of their names, which stops after `limit` rows in all.
pub(crate) struct Scan<'a> {
    /// In ascending order.
    names: Vec<&'a str>,
    limit: usize,
}

impl<'a> Scan<'a> {
    pub(crate) fn statement(&self, columns: &str, config: &Config) -> String {
        let (prefix, names) = (text(config.prefix()), list(self.names.iter().map(text)));
        format!(
            "SELECT {columns}, name FROM {BY_NAME} WHERE prefix = {prefix} AND name IN ({names}) \
             ORDER BY name, token LIMIT {}",
            self.limit
        )
    }

    pub(crate) fn parse(
        &self,
        reply: &Reply,
        queues: &mut HashMap<&'a str, QueueHead>,
    ) -> Result<(), Failure> {
        let mut rows = reply.rows.iter().peekable();
        for &name in &self.names {
            let mut queue = Vec::new();
            while let Some(row) = rows.next_if(|row| row::name(row) == name.as_bytes()) {
                queue.push(Row::parse(row)?);
            }
            let is_complete = rows.peek().is_some() || reply.rows.len() < self.limit;
            queues.insert(name, QueueHead::new(queue, is_complete));
        }
        Ok(())
    }
}
