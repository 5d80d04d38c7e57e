//! Reads a [`Config`] through serde, from a string or from a table, and writes it as a table.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde::{Serialize, Serializer};

use super::Config;
use super::url::{Url, is_password, option_name};

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let url = self.url.without_password();
        // After an `&` in a password, the rest of it looks like an option with no value.
        let options =
            self.given.iter().filter(|(key, value)| !is_password(key) && !value.is_empty());
        let options = options.map(|(key, value)| (option_name(key), value.trim()));
        let entries: Vec<_> = [("url".into(), url.as_str())].into_iter().chain(options).collect();
        serializer.collect_map(entries)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UrlOrTable)
    }
}

/// An option's value. A table writes some without quotes, but a fraction would lose its zeros.
#[derive(serde::Deserialize)]
#[serde(untagged, expecting = r#"write the value as text in quotes, such as "2.5s""#)]
enum Value {
    Text(String),
    Whole(i64),
    Flag(bool),
}

impl From<Value> for String {
    fn from(value: Value) -> Self {
        match value {
            Value::Text(text) => text,
            Value::Whole(number) => number.to_string(),
            Value::Flag(flag) => flag.to_string(),
        }
    }
}

struct UrlOrTable;

impl<'de> Visitor<'de> for UrlOrTable {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a store's URL, or a table with `url` and options")
    }

    fn visit_str<E: de::Error>(self, url: &str) -> Result<Config, E> {
        url.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Config, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, Option<Value>>()? {
            entries.extend(value.map(|value| (key, String::from(value))));
        }
        let (urls, options): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(key, _)| option_name(key) == "url");
        let [(_, url)] = urls.as_slice() else {
            return Err(de::Error::custom("the table needs one `url`"));
        };
        let mut url = Url::parse(url).map_err(de::Error::custom)?;
        url.query.extend(options);
        Config::new(url).map_err(de::Error::custom)
    }
}
