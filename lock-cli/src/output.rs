//! Standard output and standard error, either of which may be closed.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use fencelock::mysql::DDL;

use crate::exit::Exit;
use crate::text::escape;

/// Writes to standard output. A reader that has had enough, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> Result<(), Exit> {
    print_to_reader(text).map(drop)
}

/// Like [`print()`], and says whether the reader is still there.
pub(crate) fn print_to_reader(text: &str) -> Result<bool, Exit> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Exit::cannot_write(format_args!("cannot write the output: {error}"))),
    }
}

/// Writes one line to standard error, if that can be done.
pub(crate) fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(for_terminal(&message.to_string()).as_bytes());
}

/// Only fencelock's own SQL keeps its line breaks, so that an administrator can paste it.
fn for_terminal(message: &str) -> String {
    match message.strip_suffix(DDL).and_then(|line| line.strip_suffix('\n')) {
        Some(line) => format!("fencelock: {}\n{DDL}", escape(line)),
        None => format!("fencelock: {}\n", escape(message)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ddl_keeps_its_line_breaks() {
        assert_eq!(for_terminal(&format!("a\nb:\n{DDL}")), format!("fencelock: a\\nb:\n{DDL}"));
        assert_eq!(for_terminal("a\nCREATE TABLE b"), "fencelock: a\\nCREATE TABLE b\n");
    }
}
