//! This process's descendants.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use crate::output::say;

/// How long killed processes have to vanish before they are reported.
const LAST_BREATH: Duration = Duration::from_secs(2);

/// A process's relations, by their ids.
pub(super) struct Stat {
    parent: i32,
    pub group: i32,
    /// The group that has its terminal.
    pub foreground: i32,
}

pub(super) fn stat(pid: Pid) -> Option<Stat> {
    // The process's name comes before the fields, and can hold any byte.
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |index: usize| fields.split_whitespace().nth(index)?.parse().ok();
    Some(Stat { parent: field(1)?, group: field(2)?, foreground: field(5)? })
}

/// Becomes the parent of orphaned descendants, so that no `setsid` or double fork leaves the tree.
pub(super) fn adopt_orphans() -> io::Result<()> {
    let me = process::getpid();
    // The ids in another namespace's /proc would name strangers here.
    if std::fs::read_link("/proc/self")?.as_os_str() != me.to_string().as_str() {
        return Err(io::Error::other("/proc is that of another PID namespace; mount its own"));
    }
    Ok(process::set_child_subreaper(Some(me))?)
}

/// Collects the children that have ended, and says whether any descendant is left.
pub(super) fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => ended(pid, status),
            Ok(None) => return true,
            Err(Errno::INTR) => {}
            Err(_) => return false,
        }
    }
}

/// Sends `signals` to each descendant, parents first.
pub(super) fn signal(signals: &[Signal]) {
    let mut children: HashMap<i32, Vec<Pid>> = HashMap::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    for (pid, stat) in pids.filter_map(|pid| Some((pid, stat(pid)?))) {
        children.entry(stat.parent).or_default().push(pid);
    }
    let mut parents = vec![process::getpid()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent.as_raw_pid()).unwrap_or_default() {
            signals.iter().for_each(|&signal| _ = process::kill_process(child, signal));
            parents.push(child);
        }
    }
}

/// Kills until no descendant is left, as some may fork meanwhile.
pub(super) fn kill() {
    let give_up = Instant::now() + LAST_BREATH;
    let mut overdue = false;
    while reap(|_, _| ()) {
        if overdue {
            return say(
                "SIGKILL has not ended all of the command; are its processes another user's?",
            );
        }
        overdue = Instant::now() > give_up;
        signal(&[Signal::KILL]);
        std::thread::sleep(Duration::from_millis(1));
    }
}
