//! Reads the command line, and turns a mistake in it into one line.

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::args::{Action, Args, Command, Run};
use crate::exit::Exit;
use crate::password::without_login;

/// The arguments, or `None` once the help or the version is printed.
pub(crate) fn parse() -> Result<Option<Args>, Exit> {
    match Args::try_parse() {
        Ok(args) => match &args.command {
            Command::OnStore(Action::Run(run)) if let Some(why) = refusal(run) => {
                Err(Exit::usage(why))
            }
            _ => Ok(Some(args)),
        },
        Err(help) if !help.use_stderr() => {
            let _ = help.print();
            Ok(None)
        }
        Err(error) => Err(Exit::usage(one_line(error))),
    }
}

/// Why `run` cannot do this. Most of these are forms of flock, which scripts bring along.
fn refusal(run: &Run) -> Option<&'static str> {
    let has_command = run.line.is_some() || !run.command.is_empty();
    if run.unlock {
        Some(
            "-u is not supported: the lock is released when the command ends; to free another's lock, write fencelock break NAME",
        )
    } else if run.no_fork {
        Some(
            "-F is not supported: fencelock must keep running to renew the lock; leave it out, as signals and the exit status are passed on",
        )
    } else if !has_command && run.name.parse::<u32>().is_ok() {
        Some(
            "locking a file descriptor is not supported: fencelock must keep running to renew the lock; write fencelock run NAME COMMAND, or put the locked lines in -c '...'",
        )
    } else {
        (!has_command).then_some("give a <COMMAND> or -c after the lock's name; see --help")
    }
}

fn one_line(mut error: clap::Error) -> String {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested, Usage};
    use ErrorKind::{DisplayHelpOnMissingArgumentOrSubcommand, MissingSubcommand};

    if matches!(error.kind(), DisplayHelpOnMissingArgumentOrSubcommand | MissingSubcommand) {
        return "name a command: run, status, list, break or check; see --help".into();
    }
    // What was typed in the wrong place may be the store's URL. The suggestion repeats it.
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        if let Some(ContextValue::String(typed)) = error.get(kind) {
            error.insert(kind, ContextValue::String(without_login(typed)));
        }
    }
    error.remove(Suggested);
    error.remove(Usage);
    let text = error.to_string();
    let paragraphs = (text.trim_start_matches("error: ").split("\n\n"))
        .filter(|paragraph| !paragraph.starts_with("For more information"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    paragraphs.chain(["see --help".into()]).collect::<Vec<_>>().join("; ")
}
