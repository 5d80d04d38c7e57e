//! Keeps each request within the server's `max_allowed_packet`.

/// The most bytes of a request that do not depend on how many claims it is about.
const FIXED_BYTES: usize = 8 * 1024;

/// The smallest `max_allowed_packet` that has room for any one operation.
pub(crate) const MIN_PACKET: usize = 16 * 1024;

/// The most bytes that an operation on `name` adds to a request.
///
/// The name has two digits for each byte, and can be in a write and in two reads. Each read can
/// be a statement of its own.
pub(crate) fn operation_bytes(name: &str) -> usize {
    6 * name.len() + 1100
}

/// Splits `items`, in order, into as few parts as there must be requests.
pub(crate) fn split<T>(items: &[T], max_packet: usize, bytes: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let room = max_packet.saturating_sub(FIXED_BYTES);
    let (mut parts, mut rest) = (Vec::new(), items);
    while !rest.is_empty() {
        let mut used = 0;
        let fitting = rest.iter().take_while(|item| {
            used += bytes(item);
            used <= room
        });
        let (part, later) = rest.split_at(fitting.count().max(1));
        parts.push(part);
        rest = later;
    }
    parts
}
