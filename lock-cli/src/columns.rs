//! Lines text up in columns.

use unicode_width::UnicodeWidthStr;

use crate::text::escape;

/// A wider cell sticks out, so that one long name does not widen every row.
const WIDEST: usize = 48;

/// Escapes the cells, and lines them up under `head`.
pub(crate) fn align<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = std::iter::once(head.map(String::from)).chain(rows);
    let rows: Vec<[String; N]> = rows.map(|row| row.map(|cell| escape(&cell))).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.width().clamp(*width, WIDEST);
        }
    }
    let mut table = String::new();
    for row in &rows {
        let mut gap = 0;
        for (cell, width) in row.iter().zip(widths) {
            table.extend(std::iter::repeat_n(' ', gap));
            table += cell;
            gap = width.saturating_sub(cell.width()) + 2;
        }
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let rows = [["鍵鍵鍵", "1"], ["\t", "2"]].map(|row| row.map(String::from));
        assert_eq!(align(["A", "B"], rows.into_iter()), "A       B\n鍵鍵鍵  1\n\\t      2\n");
    }
}
