//! The store's two clocks. All processes of a host read the same ones.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// The time since the host booted. Leases go by it, since nobody can set it.
pub(crate) fn uptime() -> Duration {
    // On Linux, only this clock goes on while the machine is suspended, as a holder's does.
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    duration(micros(clock_gettime(clock).try_into().unwrap_or_default()))
}

/// Microseconds since 1970. Stamps and tokens go by this clock, since they outlive a reboot.
pub(crate) fn wall_micros() -> i64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// A time as the file has it.
pub(crate) fn micros(time: Duration) -> i64 {
    time.as_micros().try_into().unwrap_or(i64::MAX)
}

/// The reverse of [`micros`]. A negative time gives zero.
pub(crate) fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}
