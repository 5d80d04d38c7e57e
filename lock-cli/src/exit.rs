//! Every way to end other than in success. The numbers follow sysexits.h, as flock's do.

use std::fmt::Display;

use fencelock::Error;

/// An exit status, and what to say about it.
#[derive(Debug)]
pub(crate) struct Exit {
    pub status: u8,
    pub message: Option<String>,
}

impl Exit {
    fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: Some(message.to_string()) }
    }

    pub(crate) fn silent(status: u8) -> Self {
        Self { status, message: None }
    }

    /// The store answered, and the answer is no.
    pub(crate) fn no(message: impl Display) -> Self {
        Self::new(1, message)
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(64, message)
    }

    pub(crate) fn cannot_start(message: impl Display) -> Self {
        Self::new(69, message)
    }

    pub(crate) fn cannot_write(message: impl Display) -> Self {
        Self::new(74, message)
    }

    pub(crate) fn lost(message: impl Display) -> Self {
        Self::new(76, message)
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        match error {
            Error::Config(_) | Error::Name(_) | Error::Mismatch { .. } => Self::usage(error),
            Error::Lost { .. } => Self::lost(error),
            _ => Self::new(75, error),
        }
    }
}
