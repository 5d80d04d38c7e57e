//! What a store says of itself.

/// One fact about a store that matters for locks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// What it is about, such as `version` or `eviction`.
    pub topic: &'static str,
    /// What was found.
    pub found: String,
    /// What to change, if anything.
    pub fix: Option<String>,
}
