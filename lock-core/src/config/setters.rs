//! Changes a [`Config`] in code. Each change is checked as the same option in a URL would be.

use std::path::Path;
use std::time::Duration;

use humantime::format_duration;

use super::url::{Url, is_password, option_name};
use super::{Config, Safety};
use crate::error::Error;

impl Config {
    /// Uses the store and the login of another URL. Its options replace those of the same name, and
    /// the other options stay, as a `password_file` does unless the URL has a password. That lays
    /// the environment over a file.
    ///
    /// ```
    /// let from_file: fencelock::Config = "redis://localhost?prefix=shop&lease=5s".parse()?;
    /// let config = from_file.with_url("redis://127.0.0.1:6380?lease=3s")?;
    /// assert_eq!((config.prefix(), config.lease().as_secs()), ("shop", 3));
    /// # Ok::<(), fencelock::Error>(())
    /// ```
    pub fn with_url(mut self, url: &str) -> Result<Self, Error> {
        let other = Url::parse(url).map_err(Error::Config)?;
        let has_password =
            other.password.is_some() || other.query.iter().any(|(key, _)| gives_password(key));
        self.given.retain(|(key, _)| {
            let is_replaced =
                other.query.iter().any(|(new, _)| option_name(new) == option_name(key));
            let is_login = is_password(key) || option_name(key) == "user";
            !(is_replaced || is_login || has_password && gives_password(key))
        });
        self.given.extend(other.query.iter().cloned());
        self.url = other;
        self.checked()
    }

    /// Sets any option from its text, such as a variable's value or an option of one backend.
    pub fn with_option(mut self, name: &str, value: impl Into<String>) -> Result<Self, Error> {
        if gives_password(name) {
            self.remove_password();
        }
        self.given.retain(|(key, _)| option_name(key) != option_name(name));
        self.given.push((name.into(), value.into()));
        self.checked()
    }

    /// Sets the [`lease`](Self::lease). For one above 10 s, set `max_lease` first.
    pub fn with_lease(self, lease: Duration) -> Result<Self, Error> {
        self.with_option("lease", format_duration(lease).to_string())
    }

    /// Sets [`max_lease`](Self::max_lease).
    pub fn with_max_lease(self, max_lease: Duration) -> Result<Self, Error> {
        self.with_option("max_lease", format_duration(max_lease).to_string())
    }

    /// Sets the [`prefix`](Self::prefix).
    pub fn with_prefix(self, prefix: impl Into<String>) -> Result<Self, Error> {
        self.with_option("prefix", prefix)
    }

    /// Sets the [`label`](Self::label).
    pub fn with_label(self, label: impl Into<String>) -> Result<Self, Error> {
        self.with_option("label", label)
    }

    /// Sets the [`safety`](Self::safety).
    pub fn with_safety(self, safety: Safety) -> Result<Self, Error> {
        self.with_option("safety", format!("{safety:?}").to_lowercase())
    }

    /// Sets the [`token_offset`](Self::token_offset).
    pub fn with_token_offset(self, offset: u64) -> Result<Self, Error> {
        self.with_option("token_offset", offset.to_string())
    }

    /// Sets the password, in place of any other and of a `password_file`. It needs no encoding.
    pub fn with_password(mut self, password: impl Into<String>) -> Result<Self, Error> {
        self.remove_password();
        self.url.password = Some(password.into()).filter(|password| !password.is_empty());
        self.checked()
    }

    /// Reads the password from this file at each connection, in place of any other password.
    pub fn with_password_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let not_text = || Error::Config("the path of password_file must be UTF-8".into());
        self.with_option("password_file", path.as_ref().to_str().ok_or_else(not_text)?)
    }

    fn remove_password(&mut self) {
        self.url.password = None;
        self.given.retain(|(key, _)| !gives_password(key));
    }

    fn checked(mut self) -> Result<Self, Error> {
        self.url.query = self.given;
        Self::new(self.url).map_err(Error::Config)
    }
}

/// Whether this option is one of the ways to give the store's password.
fn gives_password(key: &str) -> bool {
    matches!(option_name(key).as_str(), "pass" | "password" | "password_file")
}
