//! Which store to use, and how.

mod options;
mod setters;
mod table;
mod url;

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use self::options::Options;
pub use self::options::Safety;
pub use self::url::Host;
use self::url::{ENCODE, Url, is_password, option_name};
use crate::error::{Error, StoreError};

/// A store's URL with its options.
///
/// It parses from a URL of any scheme, and deserializes from that string or from a table with
/// `url` and the options as keys. It serializes as such a table, without the password. `Display`
/// gives the address alone, and `Debug` shows no secret.
///
/// ```
/// use fencelock::Config;
///
/// let config: Config = "redis://app:secret@127.0.0.1:6379/2?lease=5s&prefix=shop".parse()?;
/// assert_eq!(config.to_string(), "redis://127.0.0.1:6379/2");
/// assert_eq!(config.lease().as_secs(), 5);
///
/// let config = config.with_lease(std::time::Duration::from_secs(3))?.with_label("worker-7")?;
/// assert_eq!((config.lease().as_secs(), config.prefix()), (3, "shop"));
/// # Ok::<(), fencelock::Error>(())
/// ```
#[derive(Clone)]
pub struct Config {
    /// Its query has only the options that are left for the backend.
    url: Url,
    options: Options,
    /// Every option as it was given, which tells a default from a value that was chosen.
    given: Vec<(String, String)>,
}

impl Config {
    fn new(mut url: Url) -> Result<Self, String> {
        let given = url.query.clone();
        let options = Options::take(&mut url.query)?;
        if url.password.is_some() && options.password_file.is_some() {
            return Err("the URL has both a password and a password_file; keep one".into());
        }
        Ok(Self { url, options, given })
    }

    /// `memory://`, with the default options.
    pub(crate) fn memory() -> Self {
        let url = Url { scheme: "memory".into(), ..Url::default() };
        Self { url, options: Options::default(), given: Vec::new() }
    }

    pub(crate) fn has_login(&self) -> bool {
        self.url.user.is_some()
            || self.url.password.is_some()
            || self.options.password_file.is_some()
    }

    /// The URL's scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.url.scheme
    }

    /// The URL's servers.
    pub fn hosts(&self) -> &[Host] {
        &self.url.hosts
    }

    /// The URL's path, decoded and without slashes at its ends. For `sqlite:`, the file's whole path.
    pub fn path(&self) -> &str {
        &self.url.path
    }

    /// What follows a `#` in the URL.
    pub fn fragment(&self) -> Option<&str> {
        self.url.fragment.as_deref()
    }

    /// The URL's user, decoded.
    pub fn user(&self) -> Option<&str> {
        self.url.user.as_deref()
    }

    /// The URL's password, or what `password_file` holds now. Ask again for each connection.
    pub async fn password(&self) -> Result<Option<String>, StoreError> {
        let Some(path) = &self.options.password_file else { return Ok(self.url.password.clone()) };
        read_password("password_file", path).await.map(Some)
    }

    /// How long a dead holder blocks the rest, in whole milliseconds.
    pub fn lease(&self) -> Duration {
        self.options.lease
    }

    /// The longest lease of any client of this store, and so the pause after it may have lost data.
    pub fn max_lease(&self) -> Duration {
        self.options.max_lease
    }

    /// What keeps this application's locks apart from others'. It is empty, or up to 64 ASCII
    /// letters, digits and `_-.:/`, with no part that is `lock`, `locks` or `fencelock`.
    pub fn prefix(&self) -> &str {
        &self.options.prefix
    }

    /// Who this client is, as inspection shows it: any text of up to 255 bytes.
    pub fn label(&self) -> &str {
        &self.options.label
    }

    /// What to do about a store that may have lost data.
    pub fn safety(&self) -> Safety {
        self.options.safety
    }

    /// What [`Locks`](crate::Locks) adds to each of the store's tokens. A backend ignores it.
    pub fn token_offset(&self) -> u64 {
        self.options.token_offset
    }

    /// How long a renewal may take before it is dropped and sent again. Other calls get 2.5 s.
    ///
    /// A quarter of the lease leaves time for two more tries. Backends also use it for their own
    /// requests that a renewal may have to wait for, such as a search for the primary.
    pub fn request_timeout(&self) -> Duration {
        (self.lease() / 4).clamp(Duration::from_millis(250), Duration::from_millis(2500))
    }

    /// The names of the options that are left for a backend, as they were written.
    pub fn option_names(&self) -> impl Iterator<Item = &str> {
        self.url.query.iter().map(|(key, _)| key.as_str())
    }

    /// The options that are left for a backend and its driver, each as spelled in `known`.
    ///
    /// Letter case is ignored, and `-` is `_`. An option that is not in `known`, or is repeated, is an error.
    pub fn backend_options<'a>(&self, known: &[&'a str]) -> Result<Vec<(&'a str, &str)>, Error> {
        let unknown = |key: &str| {
            let names = [options::NAMES.as_slice(), known].concat().join(", ");
            let takes = format!("{}:// takes {names}", self.scheme());
            let mut before = self.url.query.iter().take_while(|(other, _)| other != key);
            // After an `&` in a password, the rest of it looks like an option.
            Error::Config(if before.any(|(other, _)| is_password(other)) {
                format!("an unknown option follows the password; {ENCODE}; {takes}")
            } else {
                format!("unknown option {key:?}; {takes}")
            })
        };
        let spell = |key: &str| {
            let name = known.iter().find(|name| option_name(name) == option_name(key));
            name.copied().ok_or_else(|| unknown(key))
        };
        let mut options: Vec<(&str, &str)> = Vec::new();
        for (key, value) in &self.url.query {
            let name = spell(key)?;
            if options.iter().any(|&(earlier, _)| earlier == name) {
                return Err(Error::Config(options::twice(name)));
            }
            options.push((name, value.trim()));
        }
        Ok(options)
    }
}

/// The password in the file that `option` names, without what editors put around it.
pub async fn read_password(option: &str, path: &Path) -> Result<String, StoreError> {
    match tokio::fs::read_to_string(path).await {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()),
        Err(error) => Err(StoreError::Unfit(format!("cannot read {option} {path:?}: {error}"))),
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        Url::parse(url).and_then(Self::new).map_err(Error::Config)
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        (&self.url, &self.options) == (&other.url, &other.options)
    }
}

impl Eq for Config {}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.address("", self.path().escape_debug()))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("store", &self.to_string())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

/// A URL, or a [`Config`] that is already parsed.
pub trait IntoConfig {
    /// Parses it, if need be.
    fn into_config(self) -> Result<Config, Error>;
}

impl<T: AsRef<str>> IntoConfig for T {
    fn into_config(self) -> Result<Config, Error> {
        self.as_ref().parse()
    }
}

impl IntoConfig for Config {
    fn into_config(self) -> Result<Config, Error> {
        Ok(self)
    }
}

impl IntoConfig for &Config {
    fn into_config(self) -> Result<Config, Error> {
        Ok(self.clone())
    }
}
