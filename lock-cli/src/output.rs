//! Standard output and standard error, either of which may be closed.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use crate::exit::Exit;
use crate::text::escape;

/// Writes to standard output. A reader that has had enough, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> Result<(), Exit> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::cannot_write(format_args!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes one line to standard error, if that can be done.
pub(crate) fn say(message: impl Display) {
    let line = format!("fencelock: {}\n", escape(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
