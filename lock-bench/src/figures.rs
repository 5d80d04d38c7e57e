//! Summing up samples, and reading and writing numbers.

use std::time::Duration;

use anyhow::{Result, ensure};

/// A time from the command line.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let (duration, day) = (humantime::parse_duration(text)?, Duration::from_secs(24 * 3600));
    ensure!((Duration::from_millis(1)..=day).contains(&duration), "it must be from 1ms to 24h");
    Ok(duration)
}

/// The sample that `share` of all are no greater than, or NaN if there is none.
pub(crate) fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    // Of an even number, the mean of the two in the middle.
    let negated: Vec<f64> = samples.iter().map(|sample| -sample).collect();
    (quantile(samples, 0.5) - quantile(&negated, 0.5)) / 2.0
}

/// Half the range, in per cent of the median.
pub(crate) fn spread(samples: &[f64]) -> f64 {
    50.0 * (quantile(samples, 1.0) - quantile(samples, 0.0)) / median(samples)
}

/// Three significant digits, with commas between thousands.
pub(crate) fn number(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let decimals = 2 - value.abs().log10().floor() as i32;
    if decimals > 0 {
        return format!("{value:.0$}", decimals as usize);
    }
    let unit = 10_f64.powi(-decimals);
    count(((value / unit).round() * unit) as usize)
}

/// With commas between thousands.
pub(crate) fn count(value: usize) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", count(thousands), value % 1000),
    }
}

pub(crate) fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// Prints the head of a Markdown table.
pub(crate) fn print_head(columns: impl IntoIterator<Item: Into<String>>) {
    let columns: Vec<String> = columns.into_iter().map(Into::into).collect();
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
