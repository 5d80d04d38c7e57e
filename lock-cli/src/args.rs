//! The command line's grammar. Its doc comments are the text of `--help`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueHint, value_parser};
use fencelock::Token;

use crate::password::has_password;

const EXAMPLES: &str = "\
Examples:
  export FENCELOCK_URL=redis://127.0.0.1:6379
  fencelock check
  fencelock run deploy ./deploy.sh
  fencelock status deploy
  fencelock break deploy";

const RUN_EXAMPLES: &str = "\
Examples:
  fencelock run deploy ./deploy.sh production
  fencelock run -w 2.5 report -c 'make report | gzip > report.gz'
  fencelock run -n -E 0 --cooldown 23h backup ./backup.sh
  fencelock run --slots 3 exports ./export.sh

The command gets FENCELOCK_TOKEN and FENCELOCK_NAME.

Exit status: the command's, or 128 + its signal, or
   1  busy under -n, or -w ran out (see -E)
  64  wrong usage or URL
  69  the command could not be started
  75  the store is unavailable, or refuses access
  76  the lock was lost, and the command was stopped";

/// Locks across hosts, on Redis, ZooKeeper, MySQL or PostgreSQL, and within one host on SQLite
#[derive(Parser)]
#[command(name = "fencelock", version, after_help = EXAMPLES)]
#[command(args_override_self = true, infer_long_args = true)]
pub(crate) struct Args {
    /// The store: sqlite://FILE, redis://HOST, zookeeper://HOST, or mysql:// or postgres://USER@HOST/DATABASE
    #[arg(long, global = true, env = "FENCELOCK_URL", hide_env_values = true)]
    #[arg(display_order = 100)]
    pub url: Option<String>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    OnStore(Action),

    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(fencelock completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run a command under a lock, as flock does on one host
    #[command(after_help = RUN_EXAMPLES)]
    #[command(override_usage = "fencelock run [OPTIONS] NAME [--] COMMAND [ARG...]\n       \
                                fencelock run [OPTIONS] NAME -c 'SHELL LINE'")]
    Run(Run),

    /// Show a lock's holders and waiters, in order, and its cooldown
    #[command(
        after_help = "Examples:\n  fencelock status deploy --json\n  fencelock status deploy --watch"
    )]
    Status {
        /// The lock's name
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        view: View,
    },

    /// Show every lock that is held or in its cooldown
    #[command(after_help = "Example:\n  fencelock list backup:")]
    List {
        /// Only names that start with this
        #[arg(value_parser = name)]
        prefix: Option<String>,
        #[command(flatten)]
        view: View,
    },

    /// Revoke a lock's holders, or end its cooldown
    #[command(
        after_help = "Examples:\n  fencelock break deploy --token 1742\n  fencelock break backup --cooldown"
    )]
    Break {
        /// The lock's name
        #[arg(value_parser = name)]
        name: String,
        /// Only the holder with this token, as status shows it
        #[arg(long, value_name = "N")]
        token: Option<Token>,
        /// Also remove another library's holder, which cannot be told and may work on
        #[arg(long)]
        force: bool,
        /// End the cooldown, so that the next run is not skipped, and leave the holders alone
        #[arg(long, conflicts_with_all = ["token", "force"])]
        cooldown: bool,
    },

    /// Tell whether the store is fit for locks, and what to change
    #[command(after_help = "Example:\n  fencelock check --url redis://127.0.0.1:6379")]
    Check,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct View {
    /// Print JSON
    #[arg(long)]
    pub json: bool,

    /// Keep showing it as it changes, until Ctrl-C
    #[arg(short, long)]
    pub watch: bool,
}

#[derive(clap::Args)]
pub(crate) struct Run {
    /// Hold the lock alone (the default)
    #[arg(short = 'x', long, short_alias = 'e', overrides_with = "shared")]
    pub exclusive: bool,

    /// Hold it beside other shared holders
    #[arg(short, long)]
    pub shared: bool,

    /// Hold one of N slots, so that at most N run at a time
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(conflicts_with_all = ["exclusive", "shared"], allow_negative_numbers = true)]
    pub slots: Option<u32>,

    /// Fail rather than wait
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,

    /// Wait no longer than this; fractions work
    #[arg(short = 'w', long, alias = "wait", value_name = "SECONDS", value_parser = seconds)]
    #[arg(allow_hyphen_values = true)]
    pub timeout: Option<Duration>,

    /// The exit status if the lock stays busy
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = 1)]
    #[arg(allow_negative_numbers = true)]
    pub conflict_exit_code: u8,

    /// Skip, with status 0, if a successful run on any host started this recently
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub cooldown: Option<Duration>,

    /// Have the command stopped, and the lock free, within this time
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub max_hold: Option<Duration>,

    /// Revoke a holder that has had the lock for longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub takeover_after: Option<Duration>,

    /// Release when the command ends, and let what it left behind run on
    #[arg(short = 'o', long)]
    pub close: bool,

    /// Say how the wait ended, also without a terminal
    #[arg(long)]
    pub verbose: bool,

    /// Only here to be refused with an explanation
    #[arg(short, long, hide = true)]
    pub unlock: bool,

    /// Only here to be refused with an explanation
    #[arg(short = 'F', long, hide = true)]
    pub no_fork: bool,

    /// Run this line with $SHELL
    #[arg(short = 'c', long = "command", value_name = "SHELL LINE", conflicts_with = "command")]
    #[arg(allow_hyphen_values = true)]
    pub line: Option<OsString>,

    /// The lock's name
    #[arg(value_parser = name)]
    pub name: String,

    /// The command and its arguments
    #[arg(trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

/// A name is printed and stored, so a misplaced URL must not become one.
fn name(text: &str) -> Result<String, &'static str> {
    if has_password(text) {
        return Err("a URL with a password is no name; for the store, use --url");
    }
    Ok(text.into())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
    number.or_else(|| duration(text).ok()).ok_or("give seconds, such as 30 or 0.5")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    // humantime reads `M` as months, where people mean minutes.
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "give a duration with a unit, such as 90s, 15m or 23h")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn grammar_is_consistent() {
        Args::command().debug_assert();
    }

    #[test]
    fn seconds_are_numbers_or_durations() {
        for (text, millis) in [("2", 2000), (".5", 500), ("1e1", 10_000), ("0", 0), ("2M", 120_000)]
        {
            assert_eq!(seconds(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e400", "1,5", "soon"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
