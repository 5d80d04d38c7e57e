//! The safeguards that need Linux.
#![expect(unsafe_code, reason = "only the C library has byte-range locks and fork handlers")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, Once, PoisonError};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statfs, statx};

use crate::failure::{Failure, Result};

/// Refuses a file that other hosts or containers would see without its locks or its log.
pub(super) fn check_file_system(directory: &Path, file: &Path) -> Result<()> {
    if let Some(kind) = statfs(directory).ok().and_then(|found| network_kind(found.f_type as u32)) {
        return Err(Failure::unfit(format!(
            "{directory:?} is on a network file system ({kind}), where SQLite cannot lock safely; \
             use a local disk, or a store with a server for locks between hosts"
        )));
    }
    let found = statx(CWD, file, AtFlags::empty(), StatxFlags::empty());
    if found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
        return Err(Failure::unfit(format!(
            "{file:?} is mounted by itself, so its -wal and -shm files would not be shared; \
             mount its directory instead"
        )));
    }
    Ok(())
}

/// The numbers are those of the kernel's headers.
fn network_kind(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x00c3_6400 => "Ceph",
        0x0102_1997 => "9P",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x7375_7245 => "Coda",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        _ => return None,
    })
}

/// Tells other clients which files this one is using, in a way that outlasts the files.
///
/// It is a shared lock on one byte of the directory. The database's name picks a range of bytes,
/// and the identity of its files picks the byte. So any other lock in that range belongs to a client
/// of files that have been deleted or replaced. The kernel drops the lock when its process ends.
pub(super) struct Presence {
    directory: File,
    range: i64,
}

const RANGE_LENGTH: i64 = 1 << 32;

/// The descriptors of all presences. A forked child lets go of them, or it would keep their locks.
static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

impl Presence {
    /// Takes no lock yet.
    pub(super) fn open(directory: &Path, database: &Path) -> io::Result<Self> {
        static HOOK: Once = Once::new();
        // SAFETY: The handler does not unwind, wait or allocate.
        HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(detach_in_child)) });
        let directory = File::open(directory)?;
        DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner).push(directory.as_raw_fd());
        let name = database.file_name().unwrap_or_default();
        Ok(Self { directory, range: (hash(name.as_bytes()) >> 2) * RANGE_LENGTH })
    }

    /// Says that this client uses the files with this identity, until it is dropped.
    pub(super) fn announce(&self, identity: &[u8]) -> io::Result<()> {
        self.fcntl(libc::F_OFD_SETLK, libc::F_RDLCK, hash(identity), 1).map(drop)
    }

    /// Whether some client has announced another identity than this one.
    pub(super) fn sees_other_than(&self, identity: &[u8]) -> io::Result<bool> {
        let is_locked = |start, end| -> io::Result<bool> {
            let test = || self.fcntl(libc::F_OFD_GETLK, libc::F_WRLCK, start, end - start);
            Ok(start < end && test()? != libc::F_UNLCK)
        };
        let byte = hash(identity);
        Ok(is_locked(0, byte)? || is_locked(byte + 1, RANGE_LENGTH)?)
    }

    /// Returns the kind of lock that the call has reported.
    fn fcntl(&self, command: i32, kind: i32, start: i64, length: i64) -> io::Result<i32> {
        // SAFETY: Zeroes are a valid `flock`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (kind as i16, self.range + start, length);
        // SAFETY: The descriptor is open, and both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(self.directory.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // Closing is not enough, since a child that is about to `exec` has a copy of the descriptor.
        let _ = self.fcntl(libc::F_OFD_SETLK, libc::F_UNLCK, 0, RANGE_LENGTH);
        let mut descriptors = DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner);
        descriptors.retain(|&descriptor| descriptor != self.directory.as_raw_fd());
    }
}

extern "C" fn detach_in_child() {
    let Ok(mut descriptors) = DESCRIPTORS.try_lock() else { return };
    // SAFETY: A child may make these calls. Each descriptor stays open for its owner to close.
    unsafe {
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY);
        descriptors.drain(..).for_each(|it| _ = libc::dup3(null, it, libc::O_CLOEXEC));
        libc::close(null);
    }
}

/// A number below [`RANGE_LENGTH`], which is the same in every version of fencelock.
fn hash(bytes: &[u8]) -> i64 {
    let [a, b, c, d, ..] = sha1_smol::Sha1::from(bytes).digest().bytes();
    u32::from_be_bytes([a, b, c, d]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_file_systems_are_told_from_local_ones() {
        assert_eq!(network_kind(libc::NFS_SUPER_MAGIC as u32), Some("NFS"));
        assert_eq!(network_kind(libc::SMB_SUPER_MAGIC as u32), Some("SMB"));
        for local in [libc::EXT4_SUPER_MAGIC, libc::TMPFS_MAGIC, libc::OVERLAYFS_SUPER_MAGIC] {
            assert_eq!(network_kind(local as u32), None);
        }
    }
}
