//! Answers the tries that are sure to fail, without making nodes for them.
//!
//! Such nodes would fail each other, and a crowd that keeps trying would never get a free lock.

use foldhash::{HashMap, HashSet};
use lock_core::Mode;
use lock_core::store::{Claim, Op, State};

use crate::connection::Connection;
use crate::error::Result;
use crate::layout::in_order;
use crate::plan::Item;
use crate::view::mismatch;

impl Connection {
    /// The slots of the new claims among `items` that need no node, with their answers.
    pub(crate) async fn screen(&self, items: &[Item<'_>]) -> Result<Vec<(usize, State)>> {
        let tried = items.iter().filter(|(_, op)| matches!(op, Op::Try(_)));
        let names: HashSet<&str> = tried.map(|&(_, op)| &*op.claim().name).collect();
        let parents = names.iter().map(|name| self.settings.layout.queue(name)).collect();
        let modes = self.children(parents).await?.into_iter().map(|children| {
            in_order(children.unwrap_or_default()).map(|(place, _)| place.mode).collect()
        });
        let mut queues: HashMap<&str, Vec<Mode>> = names.into_iter().zip(modes).collect();
        let answers = items.iter().filter_map(|&(slot, op)| {
            let Claim { name, mode, .. } = op.claim();
            let queue = queues.get_mut(&**name)?;
            let must_wait = || Mode::granted(queue.iter().chain([mode]).copied()) <= queue.len();
            match mismatch(*mode, queue.iter().copied()) {
                Some(slots) => Some((slot, State::Mismatch(slots))),
                None if matches!(op, Op::Try(_)) && must_wait() => Some((slot, State::Busy)),
                None => {
                    queue.push(*mode);
                    None
                }
            }
        });
        Ok(answers.collect())
    }
}
