//! Text that is drawn again and again in one place on a terminal.

use std::io::IsTerminal;

use terminal_size::{Height, Width, terminal_size};
use unicode_width::UnicodeWidthChar;

pub(crate) fn can_redraw(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// The columns and rows of the window.
fn size() -> (usize, usize) {
    terminal_size().map_or((80, 24), |(Width(columns), Height(rows))| (columns.into(), rows.into()))
}

/// Replaces the current line with as much of `text` as fits.
#[cfg(target_os = "linux")]
pub(crate) fn line(text: &str) -> String {
    format!("\r{}\x1b[K", fit(text, size().0))
}

/// Replaces the window's contents with as much of `text` as fits.
pub(crate) fn page(text: &str) -> String {
    let (columns, rows) = size();
    let mut lines: Vec<String> = text.lines().map(|line| fit(line, columns)).collect();
    if lines.len() >= rows {
        let hidden = lines.drain(rows.saturating_sub(2)..).count();
        lines.push(format!("... and {hidden} more lines"));
    }
    format!("\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n"))
}

/// A line that wraps cannot be drawn over, so it leaves room for the cursor and an echoed `^C`.
fn fit(line: &str, columns: usize) -> String {
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width + 3 <= columns
    };
    line.chars().take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_leaves_three_columns_free() {
        assert_eq!([fit("ab鍵c", 6), fit("ab鍵c", 7), fit("ab鍵c", 8)], ["ab", "ab鍵", "ab鍵c"]);
    }
}
