//! Reads and writes nodes over one connection. Nothing here knows of claims or queues.

mod acl;
mod client;
mod clock;
mod lease;
mod paths;
mod request;

pub(crate) use self::acl::is_world;
pub(crate) use self::client::NodeClient;
pub(crate) use self::clock::{server_time, time_between};
pub(crate) use self::paths::{check_rights, create_path, create_with_claim_acl};
pub(crate) use self::request::{Found, Outcome, Packing, Read, Step, Write};
