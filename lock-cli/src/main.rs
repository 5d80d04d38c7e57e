//! The `fencelock` command: flock across hosts, and who holds what.

mod args;
mod check;
mod columns;
mod exit;
mod json;
mod log;
mod output;
mod password;
mod revoke;
#[cfg(target_os = "linux")]
mod run;
mod screen;
mod show;
mod table;
mod text;
mod usage;

use std::process::ExitCode;

use clap::CommandFactory;
use fencelock::{Config, Locks};

use crate::args::{Action, Args, Command};
use crate::exit::Exit;
use crate::output::{print, say};
use crate::show::Subject;

fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Exit::cannot_start).and_then(|runtime| {
        let result = runtime.block_on(start());
        // Dropping it would wait for a name lookup that nobody needs any more.
        runtime.shutdown_background();
        result
    });
    let Err(Exit { status, message }) = result else { return ExitCode::SUCCESS };
    if let Some(message) = message {
        say(message);
    }
    status.into()
}

async fn start() -> Result<(), Exit> {
    #[cfg(target_os = "linux")]
    if let Some(command) = run::supervisor::command() {
        return run::supervisor::supervise(&command).await.map_err(Exit::cannot_start);
    }
    let Some(Args { url, command }) = usage::parse()? else { return Ok(()) };
    match command {
        Command::OnStore(action) => on_store(url, action).await,
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "fencelock", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

async fn on_store(url: Option<String>, action: Action) -> Result<(), Exit> {
    let url = url.filter(|url| !url.trim().is_empty()).ok_or_else(|| {
        Exit::usage("no store is given; pass --url or set FENCELOCK_URL, as in redis://HOST:6379")
    })?;
    log::print_errors();
    let config = match &action {
        #[cfg(target_os = "linux")]
        Action::Run(args) => run::with_label(&url, args)?,
        _ => url.parse::<Config>()?,
    };
    // `connect` would cost a round trip, and make `status` wait out a store's pause.
    let locks = fencelock::connect_lazy(config)?;
    let result = act(&locks, action).await;
    if let (Err(error), Ok(())) = (locks.close().await, &result) {
        say(format_args!("the lock is left to expire: {error}"));
    }
    result
}

async fn act(locks: &Locks, action: Action) -> Result<(), Exit> {
    match action {
        #[cfg(target_os = "linux")]
        Action::Run(args) => run::run(locks, &args).await,
        #[cfg(not(target_os = "linux"))]
        Action::Run(_) => Err(Exit::cannot_start("run needs Linux, to stop all that it starts")),
        Action::Status { name, view } => show::show(locks, Subject::Lock(&name), view).await,
        Action::List { prefix, view } => {
            show::show(locks, Subject::List(&prefix.unwrap_or_default()), view).await
        }
        Action::Break { name, cooldown: true, .. } => revoke::end_cooldown(locks, &name).await,
        Action::Break { name, token, force, .. } => {
            revoke::revoke(locks, &name, token, force).await
        }
        Action::Check => check::check(locks).await,
    }
}
