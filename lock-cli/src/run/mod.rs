//! `fencelock run`.
//!
//! This process holds the lock. A second one, the [`supervisor`], starts the command and stops all
//! of it in time, which it can do even when this one is killed or frozen.

mod job;
mod link;
mod progress;
mod schedule;
mod signals;
pub(crate) mod supervisor;
mod tree;
mod work;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use fencelock::{Config, Error, Health, Held, Locks, Request};
use futures_util::FutureExt;
use tokio::time::sleep;

use self::job::Job;
use self::progress::Progress;
use self::signals::Signals;
use crate::args::Run;
use crate::exit::Exit;
use crate::output::say;
use crate::password::without_login;
use crate::text::{human, paused};

/// A free lock on a nearby store is granted within this, and then costs no other request.
const PROMPT: Duration = Duration::from_millis(50);

/// A store that pauses again and again must not make the commands of `-n` pile up.
const MOST_PAUSES: usize = 3;

/// Unless the URL has a label, the default one also names the program. Its arguments may be secret.
pub(crate) fn with_label(url: &str, args: &Run) -> Result<Config, Error> {
    let defaults: Config = "memory://".parse()?;
    let program = command(args).into_iter().next().unwrap_or_default();
    let program = without_login(&program.to_string_lossy());
    // By mistake, the first word may be a whole shell line, or an assignment such as PASSWORD=...
    let program = program.split(|c: char| c.is_whitespace() || c == '=').next().unwrap_or_default();
    let program = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let mut label = format!("{} {program}", defaults.label());
    label.truncate(label.floor_char_boundary(255));
    defaults.with_label(label)?.with_url(url)
}

pub(crate) async fn run(locks: &Locks, args: &Run) -> Result<(), Exit> {
    if locks.config().scheme() == "memory" {
        return Err(Exit::usage(
            "memory:// excludes no other process; give --url or FENCELOCK_URL a server, as in redis://HOST:6379",
        ));
    }
    let mut signals = Signals::catch().map_err(Exit::cannot_start)?;
    // The supervisor starts up while the lock is asked for.
    let job = Job::prepare(&command(args), signals.interruption.clone()).map_err(|error| {
        Exit::cannot_start(format_args!("cannot start the command's supervisor: {error}"))
    })?;
    let progress = Progress::new();
    let relay = async {
        loop {
            let signal = signals.next().await;
            if !job.has_started() {
                return Exit::silent(signals::status(signal.number));
            }
            job.pass_on(signal);
        }
    };
    // A wait goes on through a lease of outage, which is too long to learn of a wrong address.
    let reach = async {
        sleep(PROMPT).await;
        if !job.has_started()
            && let Health::Down(error) = locks.health_within(Duration::MAX).await
            && !job.has_started()
        {
            return Err(Exit::from(error));
        }
        std::future::pending::<Result<(), Exit>>().await
    };
    let watch = async { tokio::try_join!(reach, progress.show(locks, &args.name).map(Ok)) };
    let result = tokio::select! {
        biased;
        interrupted = relay => Err(interrupted),
        result = under_lock(locks, args, &job, &progress) => result,
        Err(unreachable) = watch => Err(unreachable),
    };
    progress.end();
    // A shell leaves its loop or script only if Ctrl-C kills what it is waiting for.
    if signals.saw_ctrl_c() && job.was_interrupted() {
        drop(job);
        let _ = locks.close().await;
        let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
    }
    result
}

/// How the request ended, if not as it should.
enum Failed {
    Lock(Error),
    Command(Exit),
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self::Lock(error)
    }
}

async fn under_lock(locks: &Locks, args: &Run, job: &Job, progress: &Progress) -> Result<(), Exit> {
    let (name, asked) = (&args.name, Instant::now());
    let note = |message: String| {
        progress.end();
        if args.verbose || std::io::stderr().is_terminal() {
            say(message);
        }
    };
    let work = async |held: Held| {
        progress.end();
        if args.verbose {
            let (waited, token) = (human(asked.elapsed()), held.token());
            say(format_args!("got lock {name:?} after {waited}, with token {token}"));
        }
        job.run(&held, args, note).await.map_err(Failed::Command)
    };
    let attempt = async |timeout: Option<Duration>| {
        let request = request(locks, args, timeout);
        let Some(period) = args.cooldown else { return request.run(work).await };
        if let fencelock::Run::Skipped { ago } = request.cooldown(period).run(work).await? {
            note(format!("skipped: a successful run of {name:?} ended {} ago", human(ago)));
        }
        Ok(())
    };
    let timeout = args.nonblock.then_some(Duration::ZERO).or(args.timeout);
    let mut pauses = 0..MOST_PAUSES;
    let result = loop {
        let mut result = attempt(timeout).await;
        // On a slow link, logging in can use up a short timeout. `-w` must work wherever `-n` does.
        if matches!(result, Err(Failed::Lock(Error::Unavailable { .. })))
            && timeout.is_some_and(|timeout| !timeout.is_zero())
        {
            result = attempt(Some(Duration::ZERO)).await;
        }
        // `-n` and `-w` limit the wait for another holder. A pause is none, and must not cost a run.
        let Err(Failed::Lock(error)) = &result else { break result };
        let Some((left, _)) = error.retry_after().zip(pauses.next()) else { break result };
        if args.verbose && !std::io::stderr().is_terminal() {
            say(paused(left));
        }
        sleep(left).await;
    };
    result.map_err(|failed| match failed {
        Failed::Lock(Error::TimedOut { .. }) => {
            note(format!("lock {name:?} is busy"));
            Exit::silent(args.conflict_exit_code)
        }
        Failed::Lock(error) => error.into(),
        Failed::Command(exit) => exit,
    })
}

fn request(locks: &Locks, args: &Run, timeout: Option<Duration>) -> Request {
    let mut request = locks.lock(&args.name);
    if args.shared {
        request = request.shared();
    }
    if let Some(slots) = args.slots {
        request = request.slots(slots);
    }
    if let Some(timeout) = timeout {
        request = request.timeout(timeout);
    }
    if let Some(limit) = args.max_hold {
        request = request.max_hold(limit);
    }
    if let Some(age) = args.takeover_after {
        request = request.takeover_after(age);
    }
    request
}

fn command(args: &Run) -> Vec<OsString> {
    let Some(line) = &args.line else { return args.command.clone() };
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    vec![shell.unwrap_or_else(|| "/bin/sh".into()), "-c".into(), line.clone()]
}
