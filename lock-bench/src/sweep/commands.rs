//! The features through the command line.

use std::future::ready;
use std::sync::Arc;

use super::stage::{COOLDOWN, Close, Crowd, Feature, SLOTS, Stage};
use crate::programs;

/// What comes before the name and after it, if the command line has the feature.
pub(super) fn words(feature: Feature) -> Option<(String, Option<&'static str>)> {
    Some(match feature {
        Feature::Fresh | Feature::Lock => ("run".into(), Some("true")),
        Feature::TryLock => ("run -n -E 0".into(), Some("false")),
        Feature::Shared => ("run -s".into(), Some("true")),
        Feature::Slots => (format!("run --slots {SLOTS}"), Some("true")),
        Feature::Cooldown => (format!("run --cooldown {}s", COOLDOWN.as_secs()), Some("true")),
        Feature::Inspect => ("status".into(), None),
        Feature::List => ("list".into(), None),
        Feature::LockAll | Feature::Reentry | Feature::SingleFlight | Feature::Lead => return None,
    })
}

pub(super) fn start(url: &str, stage: &Arc<Stage>, crowd: &mut Crowd) -> Close {
    for (before, after) in std::iter::repeat_n(words(stage.feature), stage.case.tasks()).flatten() {
        let (url, stage) = (url.to_owned(), stage.clone());
        crowd.spawn(async move {
            drop(stage.gate.read().await);
            while stage.goes_on() {
                let is_fresh = stage.feature == Feature::Fresh;
                let name = if is_fresh { stage.fresh_name() } else { stage.name.clone() };
                let mut command = programs::fencelock(&url)?;
                programs::succeed(command.args(before.split(' ')).arg(name).args(after)).await?;
                stage.count();
            }
            Ok(())
        });
    }
    Box::pin(ready(Ok(())))
}
