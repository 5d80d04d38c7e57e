//! Running other programs.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// The `fencelock` command that was built beside this program.
pub(crate) fn fencelock(url: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("fencelock"));
    command.env("FENCELOCK_URL", url);
    Ok(command)
}

/// Its output, unless it fails.
pub(crate) async fn succeed(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let ended = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let ended = ended.with_context(|| format!("cannot run {program}"))?;
    let errors = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{program} failed ({}): {}", ended.status, errors.trim());
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
