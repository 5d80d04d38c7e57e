//! The configuration of a store that is made from an application's own sqlx options.

use std::net::Ipv6Addr;

use lock_core::{Config, Error};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// A configuration with this address, for messages, and with the options in `query`.
///
/// `server` is a host and a port, or `None` for a Unix socket.
pub fn config_for(
    scheme: &str,
    server: Option<(&str, u16)>,
    database: &str,
    query: &str,
) -> Result<Config, Error> {
    let database = utf8_percent_encode(database, NON_ALPHANUMERIC);
    let address = match server {
        None => String::new(),
        Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        Some((host, port)) => format!("{host}:{port}"),
    };
    let query = query.trim_start_matches('?').replace('#', "%23");
    format!("{scheme}://{address}/{database}?{query}").parse()
}
