//! Closes a blocking client when its last handle is dropped.

use super::wait::wait;

/// The client, its owners, its requests and its guards share one.
#[derive(Debug)]
pub(super) struct ClosesOnDrop(pub crate::Locks);

impl Drop for ClosesOnDrop {
    fn drop(&mut self) {
        let _ = wait(self.0.close());
    }
}
