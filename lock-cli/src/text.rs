//! Text for people: anyone can write a name or a label, so none reaches a terminal as it is.

use std::time::Duration;

/// Whether `c` would command a terminal, break a line, reorder text or hide in it.
pub(crate) fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// Spells out each hidden character.
pub(crate) fn escape(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hidden(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Says where a lock was looked for, since one that is held under another prefix looks free.
pub(crate) fn looked_under(prefix: &str) -> String {
    match prefix {
        "" => "(the URL has no prefix; if the application has one, add prefix=NAME)".into(),
        _ => format!("under the prefix {prefix:?}"),
    }
}

/// Why the command waits for a store in its pause. What matters most comes first.
pub(crate) fn paused(left: Duration) -> String {
    format!(
        "the store is paused for another {}: it is new to this prefix, or may have lost its locks \
         in a restart, failover or flush (in development, set safety=relaxed)",
        human(left)
    )
}

/// A duration in its two greatest units.
pub(crate) fn human(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        s @ 1..10 => format!("{s}.{}s", span.subsec_millis() / 100),
        s @ 10..60 => format!("{s}s"),
        s @ 60..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ 3600..86_400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86_400, s / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_two_units() {
        let shown = [999, 1250, 59_999, 60_000, 3_660_000, 90_000_000]
            .map(|millis| human(Duration::from_millis(millis)));
        assert_eq!(shown, ["999ms", "1.2s", "59s", "1m00s", "1h01m", "1d01h"]);
    }

    #[test]
    fn only_hidden_characters_are_spelled_out() {
        assert_eq!(escape("é'鍵\n\x1b\u{9b}\u{202e}"), r"é'鍵\n\u{1b}\u{9b}\u{202e}");
    }
}
