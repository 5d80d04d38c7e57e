//! Takes the place of `linux.rs` on other systems, which go without its safeguards.

use std::io;
use std::path::Path;

use crate::failure::Result;

pub(super) fn check_file_system(_directory: &Path, _file: &Path) -> Result<()> {
    Ok(())
}

pub(super) enum Presence {}

impl Presence {
    pub(super) fn open(_directory: &Path, _database: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn announce(&self, _identity: &[u8]) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn sees_other_than(&self, _identity: &[u8]) -> io::Result<bool> {
        match *self {}
    }
}
