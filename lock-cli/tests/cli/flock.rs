//! `fencelock run` beside util-linux's flock.

use crate::stage::{FENCELOCK, HOLD, Process, Stage};

const LINES: &[&[&str]] = &[
    &["-n", "NAME", "echo", "-n", "ran"],
    &["-xn", "NAME", "sh", "-c", "exit 7"],
    &["-sn", "NAME", "-c", "echo a | tr a b"],
    &["-en", "NAME", "--command", "kill -TERM $$"],
    &["-s", "-x", "--nb", "NAME", "true"],
    &["-x", "-s", "--nonblocking", "NAME", "true"],
    &["--shared", "--nonblock", "--conflict-exit-code", "0", "NAME", "false"],
    &["--exclusive", "--timeout=0.1", "--conflict-exit-code=42", "NAME", "true"],
    &["-w.1", "-E", "3", "-E4", "NAME", "true"],
    &["-sw", "0", "NAME", "true"],
    &["--wait", "1e-1", "--close", "NAME", "true"],
    &["-nw", "1000", "NAME", "true"],
    &["--nonb", "--sh", "--", "NAME", "true"],
    &["-n", "NAME", "/no/such/program"],
    &["-w", "soon", "NAME", "true"],
    &["-E", "256", "NAME", "true"],
    &["-Z", "NAME", "true"],
    &["NAME", "-c"],
    &["NAME", "-c", "true", "extra"],
];

pub(crate) async fn options_and_statuses_are_those_of_flock(stage: &Stage) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let name = file.path().to_str().unwrap();
    let both = |line: &[&str]| {
        let args: Vec<_> = line.iter().map(|&arg| if arg == "NAME" { name } else { arg }).collect();
        let ours = Process::start(FENCELOCK, &[&["run"], &args[..]].concat(), &stage.url);
        [ours, Process::start("flock", &args, "")]
    };
    for held in [None, Some("-s"), Some("-x")] {
        let mut holders = Vec::from_iter(held.iter().flat_map(|m| both(&[m, "NAME", "-c", HOLD])));
        for holder in &mut holders {
            holder.read_until("started\n").await;
        }
        for line in LINES {
            let [ours, theirs] = both(line);
            let (ours, theirs) = (ours.end().await, theirs.end().await);
            assert_eq!(
                (ours.status, &ours.output, ours.errors.is_empty()),
                (theirs.status, &theirs.output, theirs.errors.is_empty()),
                "{line:?} beside {held:?}: {ours:?}"
            );
        }
        for holder in holders {
            holder.finish().await;
        }
    }
}
