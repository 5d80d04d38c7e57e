//! The README's chart of the wide workload.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::Samples;
use super::workloads::Figure;
use crate::contenders::Contender;
use crate::figures::{median, number};
use crate::label;

const TITLE: &str = "Locks taken and released per second";
const NOTE: &str = "One client with 256 tasks. Longer is better, and each store has its own scale.";
const WIDTH: u32 = 760;
const BARS_START: f64 = 290.0;
const LONGEST_BAR: f64 = 380.0;

/// A page cannot tell an image its theme, so the chart brings a background of its own.
const STYLE: &str = "\
text { font: 14px Helvetica, Arial, sans-serif; fill: #59636e }
rect { fill: #afb8c1 }
.card { fill: #fff; stroke: #d1d9e0 }
text.strong { font-weight: bold; fill: #1f2328 }
rect.strong { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #9198a1 }
  rect { fill: #59636e }
  .card { fill: #0d1117; stroke: #3d444d }
  text.strong { fill: #f0f6fc }
  rect.strong { fill: #4493f8 }
}";

pub(super) fn draw(samples: &Samples) -> Result<String> {
    let wide = samples.iter().filter(|((_, _, figure), _)| *figure == Figure::Wide);
    let bars: Vec<_> = wide.map(|(&(store, who, _), runs)| (store, who, median(runs))).collect();
    ensure!(!bars.is_empty(), "the chart shows the workload wide, which did not run");

    let (mut body, mut y) = (String::new(), 54);
    for group in bars.chunk_by(|a, b| a.0 == b.0) {
        let most = group.iter().map(|bar| bar.2).fold(0.0, f64::max);
        y += 14;
        for (index, &(store, contender, rate)) in group.iter().enumerate() {
            y += 22;
            if index == 0 {
                writeln!(body, r#"<text x="20" y="{y}" class="strong">{store}</text>"#)?;
            }
            let class = if contender == Contender::Fencelock { r#" class="strong""# } else { "" };
            let (width, top) = (LONGEST_BAR * rate / most, y - 13);
            let (left, right) = (BARS_START - 8.0, BARS_START + width + 8.0);
            let (name, rate) = (caption(contender), number(rate));
            writeln!(
                body,
                r#"<text x="{left}" y="{y}" text-anchor="end"{class}>{name}</text>
<rect x="{BARS_START}" y="{top}" width="{width:.0}" height="16" rx="2"{class}/>
<text x="{right:.0}" y="{y}"{class}>{rate}</text>"#
            )?;
        }
    }
    let height = y + 22;
    let (card_width, card_height) = (WIDTH - 1, height - 1);
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>{TITLE}</title>
<style>
{STYLE}
</style>
<rect x="0.5" y="0.5" width="{card_width}" height="{card_height}" rx="6" class="card"/>
<text x="20" y="32" class="strong" style="font-size: 17px">{TITLE}</text>
<text x="20" y="54">{NOTE}</text>
{body}</svg>
"#
    ))
}

/// The chart has no legend, so a baseline says what it is.
fn caption(contender: Contender) -> String {
    match contender {
        Contender::BareCommands => "bare SET NX and delete".into(),
        Contender::BareRow => "bare INSERT and DELETE".into(),
        Contender::AdvisoryLock => "pg_advisory_lock".into(),
        Contender::Flock => "flock(2)".into(),
        _ => label(contender),
    }
}
