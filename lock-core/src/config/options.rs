//! The options that every backend shares.

use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;

use super::url::option_name;

pub(super) const NAMES: [&str; 7] =
    ["lease", "max_lease", "prefix", "label", "password_file", "safety", "token_offset"];

const DEFAULT_LEASE: Duration = Duration::from_secs(10);
const LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
const MAX_PREFIX: usize = 64;
const MAX_LABEL: usize = 255;

/// What to do about a store that may have lost data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Safety {
    /// Grant nothing for `max_lease` after the store may have lost data.
    #[default]
    Strict,
    /// Stay available, and risk a second holder when the store loses data.
    Relaxed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Options {
    pub lease: Duration,
    pub max_lease: Duration,
    pub prefix: String,
    pub label: String,
    pub password_file: Option<PathBuf>,
    pub safety: Safety,
    pub token_offset: u64,
}

impl Default for Options {
    fn default() -> Self {
        let (lease, max_lease) = (DEFAULT_LEASE, DEFAULT_LEASE);
        Self {
            lease,
            max_lease,
            prefix: String::new(),
            label: process_label(),
            password_file: None,
            safety: Safety::Strict,
            token_offset: 0,
        }
    }
}

impl Options {
    /// Takes the shared options out of `query`, and leaves those of the backend and its driver.
    pub(super) fn take(query: &mut Vec<(String, String)>) -> Result<Self, String> {
        let mut take = |name: &str| -> Result<Option<String>, String> {
            let found: Vec<_> = query.extract_if(.., |(key, _)| option_name(key) == name).collect();
            match found.as_slice() {
                [] => Ok(None),
                [(_, value)] => Ok(Some(value.trim().to_owned())),
                _ => Err(twice(name)),
            }
        };
        let max_lease =
            take("max_lease")?.map_or(Ok(DEFAULT_LEASE), |text| lease("max_lease", &text))?;
        let lease = take("lease")?
            .map_or(Ok(DEFAULT_LEASE.min(max_lease)), |text| lease("lease", &text))?;
        if lease > max_lease {
            let (lease, max_lease) = (format_duration(lease), format_duration(max_lease));
            return Err(format!(
                "lease={lease} is longer than max_lease={max_lease}; first raise max_lease on every client of this store"
            ));
        }
        Ok(Self {
            lease,
            max_lease,
            prefix: prefix(&take("prefix")?.unwrap_or_default())?,
            label: label(take("label")?.unwrap_or_default())?,
            password_file: take("password_file")?
                .filter(|path| !path.is_empty())
                .map(PathBuf::from),
            safety: take("safety")?.map_or(Ok(Safety::Strict), |text| safety(&text))?,
            token_offset: take("token_offset")?.map_or(Ok(0), |text| token_offset(&text))?,
        })
    }
}

pub(super) fn twice(name: &str) -> String {
    format!("the option {name} is given twice; keep one")
}

fn lease(name: &str, text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
        format!("{name}={text:?} is not a duration with a unit, such as 10s, 500ms or 2 min")
    })?;
    if !LEASES.contains(&lease) {
        let (least, most) = (format_duration(*LEASES.start()), format_duration(*LEASES.end()));
        return Err(format!("{name}={text:?} must be from {least} to {most}"));
    }
    // Stores count in milliseconds, and a holder must not count on more than its store does.
    Ok(Duration::from_millis(lease.as_millis() as u64))
}

fn prefix(text: &str) -> Result<String, String> {
    let prefix = text.trim_matches([':', '/']);
    if prefix.len() > MAX_PREFIX
        || !prefix.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/".contains(c))
    {
        return Err(format!(
            "prefix={text:?} must be at most {MAX_PREFIX} ASCII letters, digits and _ - . : /"
        ));
    }
    // Backends put these words after the prefix, so with one in it two prefixes could share a key.
    match prefix.split([':', '/']).find(|part| ["lock", "locks", "fencelock"].contains(part)) {
        Some(word) => Err(format!(
            "prefix={text:?} has the reserved word {word:?}; use the application's name"
        )),
        None => Ok(prefix.to_owned()),
    }
}

fn label(text: String) -> Result<String, String> {
    match text.len() {
        0 => Ok(process_label()),
        1..=MAX_LABEL => Ok(text),
        length => Err(format!("the label has {length} bytes, and the limit is {MAX_LABEL}")),
    }
}

fn process_label() -> String {
    format!("{:.200}:{}", gethostname::gethostname().to_string_lossy(), std::process::id())
}

fn token_offset(text: &str) -> Result<u64, String> {
    let most = i64::MAX.unsigned_abs() - 1;
    let offset = text.parse().ok().filter(|&offset| offset <= most);
    offset.ok_or_else(|| format!("token_offset={text:?} must be a whole number from 0 to {most}"))
}

fn safety(text: &str) -> Result<Safety, String> {
    match text.to_lowercase().as_str() {
        "strict" => Ok(Safety::Strict),
        "relaxed" => Ok(Safety::Relaxed),
        _ => Err(format!("safety={text:?} must be strict or relaxed")),
    }
}
