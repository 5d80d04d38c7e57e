//! How a store is divided, and how much each part takes at once.

/// The most operations or claims in one call.
pub const MAX_BATCH: usize = 512;

/// The most calls to [`apply`](super::DistributedLock::apply) that run at once on one partition,
/// unless the backend's [`Limits`] say otherwise.
pub const MAX_IN_FLIGHT: usize = 4;

/// A part of a store that can be slow or down while the rest works, such as a Cluster shard.
///
/// The number means nothing but that equal partitions share their batches and their [`Limits`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition(pub u64);

/// How much a client asks of one [`Partition`] at once.
///
/// A backend that needs a connection for each call has at most the sum of the three numbers of
/// calls. They also bound its logins, since each login is a part of some call.
///
/// ```
/// let mut limits = fencelock::store::Limits::default();
/// limits.renewals_in_flight = 8;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most operations or claims in one call, from 4 to [`MAX_BATCH`], which is the default.
    pub batch_size: usize,
    /// The most calls to `apply`. The default is [`MAX_IN_FLIGHT`].
    pub batches_in_flight: usize,
    /// The most calls to `renew`. The default is 2.
    ///
    /// The client uses more than one only when a backlog needs them. If they cannot renew all its
    /// claims within half a lease, it refuses new claims.
    pub renewals_in_flight: usize,
    /// The most other calls, such as `inspect` and `stamp`. The default is 4.
    pub queries_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            batch_size: MAX_BATCH,
            batches_in_flight: MAX_IN_FLIGHT,
            renewals_in_flight: 2,
            queries_in_flight: 4,
        }
    }
}
