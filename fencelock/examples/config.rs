//! Reads the locks' configuration from an application's TOML file, with the environment laid over it.
//!
//! ```sh
//! cargo run --example config fencelock/examples/config.toml
//! FENCELOCK_URL='memory://?lease=3s' cargo run --example config fencelock/examples/config.toml
//! ```

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use fencelock::Config;

/// The application's settings. Its own would stand beside `locks`.
#[derive(serde::Deserialize)]
struct Settings {
    locks: Config,
}

fn load() -> Result<Config, Box<dyn Error>> {
    let from_file = std::env::args_os().nth(1).map(|path| read(path.as_ref())).transpose()?;
    match (from_file, std::env::var("FENCELOCK_URL")) {
        (Some(config), Ok(url)) => Ok(config.with_url(&url)?),
        (Some(config), Err(_)) => Ok(config),
        (None, url) => Ok(url.map_err(|_| "name a TOML file, or set FENCELOCK_URL")?.parse()?),
    }
}

fn read(path: &Path) -> Result<Config, Box<dyn Error>> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path:?}: {error}"))?;
    let settings: Settings = toml::from_str(&text).map_err(|error| {
        // The error's own text quotes the line, and with it any password.
        let line = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("{path:?}, line {}: {}", line.split('\n').count(), error.message())
    })?;
    Ok(settings.locks)
}

async fn lock_once() -> Result<(), Box<dyn Error>> {
    let locks = fencelock::connect(load()?).await?;
    let config = locks.config();
    let (lease, prefix, label) = (config.lease(), config.prefix(), config.label());
    println!("store {config}, lease {lease:?}, prefix {prefix:?}, label {label:?}");

    let guard = locks.lock("report").await?;
    println!("locked with token {}", guard.token());
    Ok(guard.release().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = lock_once().await.inspect_err(|error| eprintln!("config: {error}"));
    u8::from(result.is_err()).into()
}
