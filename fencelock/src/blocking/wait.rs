//! Turns an async call into a blocking one.

/// Blocks this thread until the future is ready. Work under one lock can nest it to take another.
///
/// Inside a tokio task, tokio's budget would make the future yield to a scheduler that never runs.
pub(super) fn wait<T>(future: impl IntoFuture<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(future.into_future()))
}
