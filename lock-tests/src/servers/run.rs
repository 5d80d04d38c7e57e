//! What belongs to this test process, and goes when it ends in any way.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};

/// Waits for the end of its input, which only this process holds open. The second sweep finds a
/// container that was being created just then.
const REAPER: &str = r#"
    read -r _
    for pause in 2 0; do
        docker ps --all --quiet --filter "label=$1" | xargs -r docker rm --force --volumes
        rm -rf "$2"
        sleep $pause
    done"#;

const PROCESS_LABEL: &str = "fencelock-test.process";

struct Run {
    id: String,
    directory: PathBuf,
    _reaper: Child,
}

static RUN: LazyLock<Run> = LazyLock::new(|| {
    let id = format!("{}-{:x}", std::process::id(), fastrand::u32(..));
    let directory = TempDir::with_prefix("fencelock-test-").expect("a temporary directory").keep();
    let reaper = Command::new("sh")
        .args(["-c", REAPER, "reaper", &format!("{PROCESS_LABEL}={id}")])
        .arg(&directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of the reach of Ctrl-C.
        .process_group(0)
        .spawn();
    Run { id, directory, _reaper: reaper.expect("sh starts") }
});

/// Each test has a runtime that ends with it. What outlives a test runs on this one.
pub(super) static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime")
});

/// Runs `work` on [`BACKGROUND`], and passes its panic on.
pub(super) async fn background<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    BACKGROUND.spawn(work).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// The labels by which the reaper, and the script that started this process, find a container.
pub(super) fn labels() -> [(&'static str, String); 2] {
    let script = std::env::var("FENCELOCK_TEST_RUN").unwrap_or_default();
    [(PROCESS_LABEL, RUN.id.clone()), ("fencelock-test.run", script)]
}

/// A new directory, which is removed on drop or else when this process ends.
pub fn scratch() -> TempDir {
    TempDir::new_in(&RUN.directory).expect("a temporary directory")
}

/// A TCP port on 127.0.0.1 that stays free for the caller, also while its server restarts.
///
/// It lies below the range of outgoing connections. Test processes keep out of each other's way
/// by holding the UDP port of the same number until they end.
pub fn free_port() -> u16 {
    let reserve = |port| {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        // It must not listen: a child that another thread is starting keeps it open for a moment.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind((Ipv4Addr::LOCALHOST, port).into()).ok()?;
        std::mem::forget(reservation);
        Some(port)
    };
    (0..1000).find_map(|_| reserve(fastrand::u16(10_000..32_768))).expect("a free port")
}
