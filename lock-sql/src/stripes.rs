//! Each name hashes to one of a few locks in the server, its stripe, which orders its changes.

/// Enough that single claims seldom wait for each other, and few enough for a batch to lock all.
pub const STRIPES: u32 = 32;

/// FNV-1a. It is part of the stored format: all clients must pick the same stripe.
pub fn of(prefix: &str, name: &str) -> u32 {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = prefix.bytes().chain(name.bytes()).fold(0x811c_9dc5, step);
    (hash ^ (hash >> 16)) % STRIPES
}
