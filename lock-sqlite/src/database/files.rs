//! The three files of a database, and whether they are fit for locks.
//!
//! Nothing here opens the database or its `-shm` file. Closing any descriptor of a file would drop
//! the POSIX locks that SQLite holds on it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lock_core::store::StoreError;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::host;
use crate::failure::{Failure, Result};

pub(super) struct Files {
    /// The path that the user gave.
    path: PathBuf,
    /// Where that path leads. SQLite puts the other two files beside this one.
    pub target: PathBuf,
    pub directory: PathBuf,
    /// The write-ahead log.
    pub wal: PathBuf,
    /// The log's index, which the processes map into their memory.
    shm: PathBuf,
}

/// Which files are at the three paths, by device and inode number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    pub database: Option<(u64, u64)>,
    pub wal: Option<(u64, u64)>,
    pub shm: Option<(u64, u64)>,
}

impl Identity {
    /// The six numbers in big-endian order, with zeroes for a missing file.
    pub(super) fn bytes(self) -> Vec<u8> {
        let files = [self.database, self.wal, self.shm].map(Option::unwrap_or_default);
        files
            .into_iter()
            .flat_map(|(device, inode)| [device, inode])
            .flat_map(u64::to_be_bytes)
            .collect()
    }
}

impl Files {
    /// Follows any symbolic links in the absolute `path`, and checks what is there.
    pub(super) fn find(path: PathBuf, may_create: bool) -> Result<Self> {
        let target = match path.canonicalize() {
            Ok(target) => target,
            Err(error) if error.kind() == ErrorKind::NotFound && may_create => path.clone(),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(denied(&path, error));
            }
            Err(error) => return Err(Failure::unfit(format!("cannot open {path:?}: {error}"))),
        };
        let beside = |suffix| {
            let mut name = target.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        let directory = target.parent().unwrap_or(&target).to_owned();
        let files = Self { path, directory, wal: beside("-wal"), shm: beside("-shm"), target };
        files.check()?;
        Ok(files)
    }

    fn check(&self) -> Result<()> {
        let Self { target, directory, wal, shm, .. } = self;
        if !directory.is_dir() {
            return Err(Failure::unfit(format!("there is no directory {directory:?}; create it")));
        }
        match target.metadata() {
            Ok(found) if !found.is_file() => {
                return Err(Failure::unfit(format!("{target:?} is not a regular file")));
            }
            // SQLite takes a file of one byte for an empty one, and would overwrite it.
            Ok(found) if found.len() == 1 => return Err(Failure::not_a_database()),
            _ => host::check_file_system(directory, target)?,
        }
        // SQLite would open a read-only file, and leave a log that nobody else can write to.
        for path in [directory, target, wal, shm] {
            let access = accessat(CWD, path, Access::READ_OK | Access::WRITE_OK, AtFlags::EACCESS);
            if let Err(error @ (Errno::ACCESS | Errno::PERM | Errno::ROFS)) = access {
                return Err(denied(path, error.into()));
            }
        }
        Ok(())
    }

    /// Takes three `stat` calls, which on a local file system are too quick to count as blocking.
    pub(super) fn identity(&self) -> Identity {
        let id = |found: std::fs::Metadata| (found.dev(), found.ino());
        Identity {
            // A database that was truncated is as good as deleted.
            database: self.path.metadata().ok().filter(|found| found.len() > 0).map(id),
            wal: self.wal.metadata().ok().map(id),
            shm: self.shm.metadata().ok().map(id),
        }
    }

    /// Deletes the log of a database that is gone. SQLite would replay it into the replacement.
    pub(super) fn remove_orphaned_log(&self, old: Identity) {
        let now = self.identity();
        let is_gone = self.target.metadata().ok().is_none_or(|found| {
            found.len() == 0 || Some((found.dev(), found.ino())) != old.database
        });
        for (path, is_old) in [(&self.wal, now.wal == old.wal), (&self.shm, now.shm == old.shm)] {
            if is_gone && is_old {
                let _ = std::fs::remove_file(path);
            }
        }
    }
}

fn denied(path: &Path, error: std::io::Error) -> Failure {
    Failure::Other(StoreError::Denied(format!(
        "cannot write to {path:?}: {error}; a client must be able to read and write the file and its directory"
    )))
}
