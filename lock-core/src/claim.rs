//! Claims, and the rule that says which of them are granted.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::Arc;

use crate::Error;

/// The longest name, in bytes.
pub const MAX_NAME: usize = 1024;

/// One caller's place in a name's first-in, first-out queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Any text of 1 to [`MAX_NAME`] bytes, compared byte for byte.
    pub name: Arc<str>,
    /// Drawn by the client, so that every request about the claim can be sent twice.
    pub id: ClaimId,
    /// Which claims it can be granted beside.
    pub mode: Mode,
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    match name.len() {
        0 => Err(Error::Name("it is empty".into())),
        1..=MAX_NAME => Ok(()),
        length => Err(Error::Name(format!("it has {length} bytes, and the limit is {MAX_NAME}"))),
    }
}

/// A claim's identity among all clients. As text it is 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(pub u128);

impl ClaimId {
    /// An id that nobody else draws.
    pub fn random() -> Self {
        // An application can make `uuid` use a generator whose state a forked child inherits.
        Self(uuid::Uuid::new_v4().as_u128() ^ (u128::from(std::process::id()) << 96))
    }

    /// Whether one client drew both ids. A client counts up from a random id, so its ids share their
    /// first half, the first 16 digits.
    pub fn has_same_client(self, other: Self) -> bool {
        self.0 >> 64 == other.0 >> 64
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        uuid::Uuid::from_u128(self.0).simple().fmt(f)
    }
}

impl FromStr for ClaimId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// Which claims can hold a name together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Alone: a mutex, or the writer of a read-write lock.
    Exclusive,
    /// Beside any number of other shared claims: a reader.
    Shared,
    /// One of this many slots: a semaphore's permit.
    Slots(u32),
}

impl Mode {
    /// How many claims of this mode can hold a name at once.
    pub fn capacity(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => usize::MAX,
            Self::Slots(slots) => slots as usize,
        }
    }

    /// The admission rule: how many claims at the front of `queue` are granted.
    ///
    /// They are the leading run of one mode, up to its capacity. Nobody passes a claim that
    /// waits, so nobody starves and tokens never fall.
    ///
    /// ```
    /// use fencelock::Mode::{self, Exclusive, Shared, Slots};
    /// assert_eq!(Mode::granted([Shared, Shared, Exclusive, Shared]), 2);
    /// assert_eq!(Mode::granted([Slots(2), Slots(2), Slots(2)]), 2);
    /// ```
    pub fn granted(queue: impl IntoIterator<Item = Self>) -> usize {
        let mut queue = queue.into_iter().peekable();
        let Some(&first) = queue.peek() else { return 0 };
        queue.enumerate().take_while(|&(holders, next)| first.admits(holders, next)).count()
    }

    /// Whether `next` is granted behind this many holders of this mode.
    pub(crate) fn admits(self, holders: usize, next: Self) -> bool {
        next == self && holders < self.capacity()
    }

    /// The number of slots that a claim in `queue` has, if it contradicts this mode's.
    pub fn mismatch(self, queue: impl IntoIterator<Item = Self>) -> Option<u32> {
        let Self::Slots(ours) = self else { return None };
        queue.into_iter().find_map(|mode| match mode {
            Self::Slots(theirs) if theirs != ours => Some(theirs),
            _ => None,
        })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Slots(slots) => write!(f, "1 of {slots}"),
        }
    }
}
