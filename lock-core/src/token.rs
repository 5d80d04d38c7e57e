//! Fencing tokens.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A fencing token: an exclusive grant's is greater than that of every earlier grant of its name.
///
/// Send it with each write, and have the resource refuse a token lower than the highest that it
/// has seen. That stops a holder that was paused after it last checked its lock. A token is
/// positive and fits a signed 64-bit column. With the feature `sqlx`, which each SQL backend turns
/// on, it binds and decodes in sqlx queries as it is.
///
/// ```
/// use fencelock::Token;
/// let token: Token = "42".parse()?;
/// assert_eq!(i64::from(token), 42);
/// assert!("0".parse::<Token>().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Token(i64);

/// The value is not a [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token is a whole number from 1 to {}", i64::MAX)]
pub struct InvalidToken;

impl TryFrom<i64> for Token {
    type Error = InvalidToken;

    fn try_from(value: i64) -> Result<Self, InvalidToken> {
        if value > 0 { Ok(Self(value)) } else { Err(InvalidToken) }
    }
}

impl TryFrom<u64> for Token {
    type Error = InvalidToken;

    fn try_from(value: u64) -> Result<Self, InvalidToken> {
        i64::try_from(value).map_err(|_| InvalidToken)?.try_into()
    }
}

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        text.trim().parse::<i64>().map_err(|_| InvalidToken)?.try_into()
    }
}

impl From<Token> for i64 {
    fn from(token: Token) -> Self {
        token.0
    }
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        token.0.unsigned_abs()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A token binds and decodes as a `BIGINT`, on every database.
#[cfg(feature = "sqlx")]
mod sql {
    use sqlx::encode::IsNull;
    use sqlx::error::BoxDynError;
    use sqlx::{Database, Decode, Encode, Type};

    use super::Token;

    impl<D: Database> Type<D> for Token
    where
        i64: Type<D>,
    {
        fn type_info() -> D::TypeInfo {
            i64::type_info()
        }

        fn compatible(column: &D::TypeInfo) -> bool {
            i64::compatible(column)
        }
    }

    impl<'q, D: Database> Encode<'q, D> for Token
    where
        i64: Encode<'q, D>,
    {
        fn encode_by_ref(&self, buffer: &mut D::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
            self.0.encode_by_ref(buffer)
        }
    }

    impl<'r, D: Database> Decode<'r, D> for Token
    where
        i64: Decode<'r, D>,
    {
        fn decode(value: D::ValueRef<'r>) -> Result<Self, BoxDynError> {
            Ok(i64::decode(value)?.try_into()?)
        }
    }
}
