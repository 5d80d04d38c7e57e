//! The paths and contents of nodes: format version 2.

use std::fmt::Write as _;

use lock_core::Mode;
use percent_encoding::percent_decode_str;
use zookeeper_client::Stat;

/// How many digits the server appends to a sequential node's name.
pub(crate) const SEQUENCE_DIGITS: usize = 10;

/// Where one application's nodes are.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The parent of every name's queue.
    pub locks: String,
    /// Written to read the server's time.
    pub clock: String,
    /// The parent of every stamp.
    pub stamps: String,
    /// Holds the token offset, if a client has had one.
    pub token_offset: String,
}

impl Layout {
    /// `root` is empty, or a path with no slash at its end.
    pub(crate) fn new(root: &str) -> Self {
        Self {
            locks: format!("{root}/locks"),
            clock: format!("{root}/fencelock"),
            stamps: format!("{root}/fencelock/stamps"),
            token_offset: format!("{root}/fencelock/token_offset"),
        }
    }

    pub(crate) fn queue(&self, name: &str) -> String {
        append_name(&self.locks, name)
    }

    pub(crate) fn node(&self, name: &str, child: &str) -> String {
        self.queue(name) + "/" + child
    }

    /// How many bytes the path of an exclusive or shared claim has besides its name.
    pub(crate) fn path_overhead(&self) -> usize {
        self.locks.len() + "//0123456789abcdefx-lock-".len() + SEQUENCE_DIGITS
    }

    pub(crate) fn stamp(&self, name: &str) -> String {
        append_name(&self.stamps, name)
    }
}

/// Whether ZooKeeper takes `c` in a path. It sees any character above U+FFFF as two surrogates,
/// which it refuses.
pub(crate) fn is_allowed(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}')
}

/// Appends `name` to `parent` as one segment. It percent-encodes only what it must, so that an
/// ordinary name has the path that a Curator user would write.
fn append_name(parent: &str, name: &str) -> String {
    let mut path = String::with_capacity(parent.len() + name.len() + 48);
    path.push_str(parent);
    path.push('/');
    for c in name.chars() {
        if is_allowed(c) && !matches!(c, '/' | '%') && !matches!(name, "." | "..") {
            path.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(path, "%{byte:02X}");
            }
        }
    }
    path
}

/// The lock name that is encoded as this path segment, if there is one.
pub(crate) fn name_of(segment: &str) -> Option<String> {
    let name = percent_decode_str(segment).decode_utf8().ok()?;
    (append_name("", &name).strip_prefix('/') == Some(segment)).then(|| name.into_owned())
}

/// A claim's node name, up to its sequence number. Curator sorts by what follows `lock-`.
///
/// Sequence numbers start again under a new parent, so it is `tag` that makes a path unique.
pub(crate) fn child_prefix(tag: u64, mode: Mode) -> String {
    match mode {
        Mode::Exclusive => format!("{tag:016x}x-lock-"),
        Mode::Shared => format!("{tag:016x}s-lock-"),
        Mode::Slots(slots) => format!("{tag:016x}n{slots}-lock-"),
    }
}

/// What the name of a node in a queue says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeInfo {
    pub sequence: u64,
    /// A foreign node counts as exclusive.
    pub mode: Mode,
    /// Whether another library created the node.
    pub is_foreign: bool,
}

impl NodeInfo {
    /// `None` for a child with no sequence number, which is not a claim.
    pub(crate) fn parse(child: &str) -> Option<Self> {
        let (prefix, digits) = child.split_at_checked(child.len().checked_sub(SEQUENCE_DIGITS)?)?;
        let sequence = digits.parse().ok()?;
        let mode = mode_of(prefix);
        Some(Self { sequence, mode: mode.unwrap_or(Mode::Exclusive), is_foreign: mode.is_none() })
    }
}

/// The claims among a parent's children, in the order of the queue.
pub(crate) fn in_queue_order(children: Vec<String>) -> impl Iterator<Item = (NodeInfo, String)> {
    let mut claims: Vec<_> =
        children.into_iter().filter_map(|c| Some((NodeInfo::parse(&c)?, c))).collect();
    claims.sort_unstable_by_key(|(info, _)| info.sequence);
    claims.into_iter()
}

fn mode_of(prefix: &str) -> Option<Mode> {
    let (tag, mode) = prefix.strip_suffix("-lock-")?.split_at_checked(16)?;
    u64::from_str_radix(tag, 16).ok()?;
    match mode {
        "x" => Some(Mode::Exclusive),
        "s" => Some(Mode::Shared),
        _ => mode.strip_prefix('n')?.parse().ok().filter(|&slots| slots > 0).map(Mode::Slots),
    }
}

/// The first line of a claim's data. The rest is its client's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// Its client has not seen it granted.
    Queued,
    /// It was granted when the node was last written.
    Held,
    /// It was revoked. It had been granted at this time, in the server's milliseconds.
    Revoked(i64),
}

impl Mark {
    pub(crate) fn encode(self, label: &str) -> Vec<u8> {
        match self {
            Self::Queued => format!("queued\n{label}"),
            Self::Held => format!("held\n{label}"),
            Self::Revoked(granted) => format!("revoked {granted}\n{label}"),
        }
        .into_bytes()
    }

    /// Returns the mark and the label. Data that fencelock did not write counts as a revocation.
    pub(crate) fn decode<'a>(data: &'a [u8], stat: &Stat) -> (Self, &'a str) {
        let text = str::from_utf8(data).unwrap_or_default();
        let (mark, label) = text.split_once('\n').unwrap_or_default();
        let granted = || mark.strip_prefix("revoked ")?.parse().ok();
        match mark {
            "queued" => (Self::Queued, label),
            "held" => (Self::Held, label),
            _ => (Self::Revoked(granted().unwrap_or(stat.mtime)), label),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ordinary_names_are_unchanged() {
        for name in ["report", "user:42", "a b.c", "{é中}", "..."] {
            assert_eq!(Layout::new("/app").queue(name), format!("/app/locks/{name}"));
        }
    }

    #[test]
    fn other_names_are_percent_encoded() {
        for (name, path) in
            [("a/b", "/a%2Fb"), ("..", "/%2E%2E"), ("5%", "/5%25"), ("🔒\0", "/%F0%9F%94%92%00")]
        {
            assert_eq!(append_name("", name), path);
        }
    }

    #[test]
    fn a_path_is_its_name_and_the_overhead() {
        let layout = Layout::new("/app");
        let path = layout.node("job", &child_prefix(7, Mode::Shared));
        assert_eq!(path.len() + SEQUENCE_DIGITS, layout.path_overhead() + "job".len());
    }

    #[test]
    fn curators_nodes_are_foreign_and_exclusive() {
        let info = NodeInfo::parse("_c_0b5e2f6c-93a1-4c57-8d10-6f1e7a2b9c34-lock-0000000042");
        assert_eq!(info, Some(NodeInfo { sequence: 42, mode: Mode::Exclusive, is_foreign: true }));
        assert_eq!(NodeInfo::parse("leases"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_name_has_one_valid_segment_of_its_own(name in "(?s)[./%2EF]{1,4}|.{1,20}") {
            let segment = append_name("", &name).split_off(1);
            prop_assert!(segment.chars().all(|c| is_allowed(c) && c != '/'));
            prop_assert!(segment != "." && segment != "..");
            prop_assert_eq!(name_of(&segment), Some(name));
        }

        #[test]
        fn a_node_name_gives_back_its_mode_and_sequence(tag: u64, slots in 1u32.., sequence in 0u64..1 << 31) {
            for mode in [Mode::Exclusive, Mode::Shared, Mode::Slots(slots)] {
                let child = format!("{}{sequence:010}", child_prefix(tag, mode));
                prop_assert_eq!(NodeInfo::parse(&child), Some(NodeInfo { sequence, mode, is_foreign: false }));
            }
        }
    }
}
