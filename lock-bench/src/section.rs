//! The check of exclusion.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::{Result, ensure};

/// What a lock protects. It counts those who are inside.
#[derive(Default)]
pub(crate) struct Section(AtomicU32);

/// Leaves the section when dropped, which must be before the release.
pub(crate) struct Inside<'a>(&'a Section);

impl Section {
    /// Fails if that makes more than `room` holders.
    pub(crate) fn enter(&self, room: u32) -> Result<Inside<'_>> {
        let (holders, inside) = (self.0.fetch_add(1, SeqCst) + 1, Inside(self));
        ensure!(holders <= room, "exclusion is broken: {holders} holders, and room for {room}");
        Ok(inside)
    }

    /// Is inside for as long as `work` takes.
    pub(crate) async fn during(&self, room: u32, work: impl Future<Output = ()>) -> Result<()> {
        let _inside = self.enter(room)?;
        work.await;
        Ok(())
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
