//! Reads the command line, and turns a mistake in it into one line.

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::args::Args;
use crate::exit::Exit;
use crate::password::without_login;

/// The arguments, or `None` once the help or the version is printed.
pub(crate) fn parse() -> Result<Option<Args>, Exit> {
    match Args::try_parse() {
        Ok(args) => Ok(Some(args)),
        Err(help) if !help.use_stderr() => {
            let _ = help.print();
            Ok(None)
        }
        Err(error) => Err(Exit::usage(one_line(error))),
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
