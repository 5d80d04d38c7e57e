//! The README's chart of the wide workload.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::Samples;
use super::workloads::Figure;
use crate::contenders::Contender;
use crate::figures::{median, number};
use crate::label;

const TITLE: &str = "Locks taken and released per second by 256 tasks";
const LONGEST_BAR: f64 = 380.0;

/// Each store has its own scale. The colours can be read on a light page and on a dark one.
pub(super) fn draw(samples: &Samples) -> Result<String> {
    let wide = samples.iter().filter(|((_, _, figure), _)| *figure == Figure::Wide);
    let bars: Vec<_> = wide.map(|(&(store, who, _), runs)| (store, who, median(runs))).collect();
    ensure!(!bars.is_empty(), "the chart shows the workload wide, which did not run");

    let (mut body, mut y) = (String::new(), 16);
    for group in bars.chunk_by(|a, b| a.0 == b.0) {
        let most = group.iter().map(|bar| bar.2).fold(0.0, f64::max);
        y += 10;
        for (index, &(store, contender, rate)) in group.iter().enumerate() {
            y += 20;
            if index == 0 {
                writeln!(body, r#"<text y="{y}" font-weight="bold">{store}</text>"#)?;
            }
            let fill = if contender == Contender::Fencelock { "#2f81f7" } else { "#9aa4af" };
            let (width, top) = (LONGEST_BAR * rate / most, y - 12);
            let (name, rate, end) = (label(contender), number(rate), 236.0 + width);
            writeln!(body, r#"<text x="222" y="{y}" text-anchor="end">{name}</text>"#)?;
            writeln!(
                body,
                r#"<rect x="230" y="{top}" width="{width:.0}" height="15" fill="{fill}"/>"#
            )?;
            writeln!(body, r#"<text x="{end:.0}" y="{y}">{rate}</text>"#)?;
        }
    }
    let height = y + 10;
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{height}" viewBox="0 0 690 {height}" role="img" font-family="sans-serif" font-size="13" fill="#768390">
<title>{TITLE}</title>
<text y="16"><tspan font-weight="bold">{TITLE}</tspan> (each store to its own scale)</text>
{body}</svg>
"##
    ))
}
