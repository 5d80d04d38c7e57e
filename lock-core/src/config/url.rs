//! Splits a store's URL. The `url` crate cannot: it takes no list of hosts.
//!
//! A password that was not percent-encoded can end up in any part, so no error here quotes one.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(super) const ENCODE: &str =
    "percent-encode the password (/ as %2F, ? as %3F, # as %23, @ as %40, & as %26, % as %25)";

const JDBC: &str = "the URL starts with jdbc:; leave that out, and put any login before the host, \
    as in mysql://user:password@host:3306/database";

const COMMA_IN_PATH: &str = "the URL has a comma in its path; write the chroot or database once, \
    after the last host, as in zk://a:2181,b:2181/app (a comma that belongs to the path is %2C)";

/// What is percent-encoded in a path or a user that is written back into a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// The parts of `scheme://user:password@host,host/path?query#fragment`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Url {
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub hosts: Vec<Host>,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub fragment: Option<String>,
}

/// One server in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// Its name or address, in lower case. An IPv6 address keeps its brackets, and a socket's
    /// directory, which starts with `%2F`, is as it was written.
    pub name: String,
    /// Its port, if the URL has one.
    pub port: Option<u16>,
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let is_scheme = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "jdbc" {
            return Err(JDBC.into());
        }
        if scheme == "sqlite" {
            return Self::of_file(scheme, rest);
        }
        // A socket has no host, and may leave out the slashes before it: `unix:/run/redis.sock`.
        let socket = Some(rest).filter(|path| scheme.ends_with("unix") && path.starts_with('/'));
        let Some(rest) = rest.strip_prefix("//").or(socket).filter(|_| is_scheme(&scheme)) else {
            return Err(no_scheme(text));
        };
        let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));

        // An `@` after the host means that a `/`, `?` or `#` in the password ended the host early.
        let may_have_at = |pair: &str| {
            let key = option_name(pair.split_once('=').unwrap_or_default().0);
            matches!(key.as_str(), "label" | "password_file" | "user" | "application_name")
                || (is_password(&key) && !authority.contains(':'))
        };
        // With no authority there is no password, and a socket's file may have any name.
        let is_socket = scheme.ends_with("unix") && authority.is_empty();
        let plain_path = if is_socket { "" } else { path };
        let mut after_host =
            query.split('&').filter(|pair| !may_have_at(pair)).chain([plain_path, fragment]);
        if after_host.any(|part| part.contains('@')) {
            return Err(format!("the URL has an @ after its host; {ENCODE}"));
        }
        // Read as one host with a long path, `a/app,b/app` would share its locks with nobody.
        if !authority.is_empty() && path.contains(',') {
            return Err(COMMA_IN_PATH.into());
        }

        let last_option = query.rsplit('&').next().and_then(|pair| pair.split_once('='));
        if !fragment.is_empty() && last_option.is_some_and(|(key, _)| is_password(key)) {
            return Err(format!("a # follows the password; {ENCODE}"));
        }

        let some = |text: String| Some(text).filter(|text| !text.is_empty());
        Ok(Self {
            scheme,
            user: some(decode(user)?),
            password: some(decode(password)?),
            hosts: hosts
                .split(',')
                .map(str::trim)
                .filter(|host| !host.is_empty())
                .map(host)
                .collect::<Result<_, _>>()?,
            path: decode(path.trim().trim_matches('/'))?,
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            fragment: some(fragment.to_owned()),
        })
    }

    /// As sqlx reads it, all between `sqlite://` or `sqlite:` and the `?` is the file's path.
    fn of_file(scheme: String, rest: &str) -> Result<Self, String> {
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = percent_decode_str(path.strip_prefix("//").unwrap_or(path).trim());
        let path =
            path.decode_utf8().map_err(|_| "a % in the file's path must be written as %25")?;
        let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Ok(Self { scheme, path: path.into(), query, ..Self::default() })
    }

    /// The scheme, `login`, the hosts and `path`, as a URL has them.
    pub(super) fn address(&self, login: &str, path: impl std::fmt::Display) -> String {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        let slash = if self.path.is_empty() || self.scheme == "sqlite" { "" } else { "/" };
        format!("{}://{login}{}{slash}{path}", self.scheme, hosts.join(","))
    }

    /// The URL without its password and its options, in a form that can be parsed again.
    pub(super) fn without_password(&self) -> String {
        let login =
            self.user.as_ref().map(|user| format!("{}@", utf8_percent_encode(user, RESERVED)));
        let path = utf8_percent_encode(&self.path, RESERVED_IN_PATH);
        let fragment = self.fragment.as_ref().map(|fragment| format!("#{fragment}"));
        self.address(&login.unwrap_or_default(), path) + &fragment.unwrap_or_default()
    }
}

/// Whether this option's value is a password.
pub(super) fn is_password(key: &str) -> bool {
    let name = option_name(key);
    name == "pass" || name.ends_with("password")
}

/// `Max-Lease ` is `max_lease`.
pub(super) fn option_name(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('-', "_")
}

/// Names what files of environment variables leave around a URL.
fn no_scheme(text: &str) -> String {
    let cause = match text.trim().chars().next() {
        None => ", but it is empty",
        Some('"' | '\'') => ", but it is in quotes",
        Some('$') => ", but it is a variable that was not expanded",
        Some('\u{feff}') => ", but it starts with a byte order mark",
        Some(_) => "",
    };
    format!("the URL must start with a scheme, as in redis://127.0.0.1:6379{cause}")
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(String::from)
        .map_err(|_| format!("a % in the URL does not spell UTF-8 text; {ENCODE}"))
}

fn host(text: &str) -> Result<Host, String> {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => (name, Some(port)),
        _ => (text, None),
    };
    let is_plain = |c: char| c.is_alphanumeric() || "-._%".contains(c);
    let is_valid = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !name.is_empty() && name.chars().all(is_plain),
    };
    if !is_valid {
        return Err("the URL has a bad host; write user:password@host:port, with an IPv6 address in [brackets]".into());
    }
    let port = port.map(|port| port.parse::<std::num::NonZeroU16>().map(u16::from)).transpose();
    let port = port.map_err(
        |_| "the URL has a bad port; write user:password@host:port, with a port from 1 to 65535",
    )?;
    let is_directory = name.starts_with("%2F") || name.starts_with("%2f");
    Ok(Host { name: if is_directory { name.into() } else { name.to_lowercase() }, port })
}
