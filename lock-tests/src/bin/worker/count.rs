//! Adds to a counter in a file, by a read and a write that only the lock protects.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use fencelock::Locks;
use lock_tests::worker::Report;

use crate::await_cue;

/// The file is a row of 64-bit numbers: the count, and then the token behind each step of it.
pub async fn count(locks: Option<&Locks>, path: &str, times: usize) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    Report::Ready.send();
    await_cue().await;
    for _ in 0..times {
        let Some(locks) = locks else {
            add_one(&file, 0);
            continue;
        };
        let guard = locks.lock("counter").await.unwrap();
        add_one(&file, guard.token().into());
        guard.release().await.unwrap();
    }
}

fn add_one(file: &File, token: u64) {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, 0).unwrap();
    let count = u64::from_le_bytes(bytes) + 1;
    // Gives the core to any other process that believes that it has the lock.
    std::thread::sleep(Duration::from_micros(100));
    file.write_all_at(&count.to_le_bytes(), 0).unwrap();
    file.write_all_at(&token.to_le_bytes(), 8 * count).unwrap();
}
