//! Who may touch the nodes that a client creates.

use lock_core::Config;
use zookeeper_client::{Acl, AuthId, Permission};

/// The ACL for a node under a parent with `acl`.
///
/// A client with a login adds itself, and leaves the world no more than the right to read.
pub(super) fn inherit(mut acl: Vec<Acl>, config: &Config) -> Vec<Acl> {
    if config.user().is_some() {
        let may_read = |to: &Acl| is_world(to) && to.permission().has(Permission::READ);
        let world = acl.iter().any(may_read).then(|| Acl::new(Permission::READ, AuthId::anyone()));
        acl.retain(|to| !is_world(to));
        acl.extend(world.into_iter().chain([Acl::new(Permission::ALL, AuthId::authed())]));
    }
    acl
}

pub(crate) fn is_world(to: &Acl) -> bool {
    to.scheme() == "world"
}
