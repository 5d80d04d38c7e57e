//! How values are written in SQL and in columns.

use std::fmt::{self, Display, Write};

use lock_core::Mode;

/// The hexadecimal digits of some text.
pub struct Hex<T>(pub T);

impl<T: AsRef<[u8]>> Display for Hex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.0.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]);
        f.write_str(
            &digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>(),
        )
    }
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut list = String::new();
    for item in items {
        let comma = if list.is_empty() { "" } else { "," };
        let _infallible = write!(list, "{comma}{item}");
    }
    list
}

/// A mode as the column `slots` stores it.
pub fn slots(mode: Mode) -> i64 {
    match mode {
        Mode::Exclusive => 0,
        Mode::Shared => -1,
        Mode::Slots(slots) => slots.into(),
    }
}

/// The mode that a value of the column `slots` stands for.
pub fn mode(slots: i64) -> Mode {
    match u32::try_from(slots) {
        Ok(0) => Mode::Exclusive,
        Ok(slots) => Mode::Slots(slots),
        Err(_) => Mode::Shared,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn every_mode_is_read_back(size in 1..=u32::MAX) {
            for written in [Mode::Exclusive, Mode::Shared, Mode::Slots(size)] {
                assert_eq!(mode(slots(written)), written);
            }
        }
    }
}
