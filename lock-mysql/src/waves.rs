//! Splits a batch into waves, each of which fits one transaction.
//!
//! A wave deletes, then adds, then reads. Nearly every batch is a single wave.

use foldhash::HashMap;
use lock_core::Mode;
use lock_core::store::Op;

/// An operation, and its place in the batch.
pub(crate) type Placed<'a> = (usize, &'a Op);

/// What a name's latest wave has so far.
#[derive(Default)]
struct Latest {
    wave: usize,
    /// A try or a check, whose answer a later withdrawal must not change. A join's answer may
    /// be that fresh: its place in the queue is the same.
    has_question: bool,
    slots: Option<u32>,
}

pub(crate) fn split(ops: &[Op]) -> Vec<Vec<Placed<'_>>> {
    let mut waves: Vec<Vec<Placed<'_>>> = Vec::new();
    let mut names: HashMap<&str, Latest> = HashMap::default();
    let mut claims = HashMap::default();
    for (place, op) in ops.iter().enumerate() {
        let claim = op.claim();
        let latest = names.entry(&claim.name).or_default();
        let slots = match (op, claim.mode) {
            (Op::Join(_) | Op::Try(_), Mode::Slots(slots)) => Some(slots),
            _ => None,
        };
        let is_repeat = claims.get(&claim.id) == Some(&latest.wave);
        let must_follow = match op {
            Op::Check(_) => false,
            Op::Withdraw(_) => is_repeat || latest.has_question,
            Op::Join(_) | Op::Try(_) => {
                is_repeat || slots.zip(latest.slots).is_some_and(|(ours, theirs)| ours != theirs)
            }
        };
        if must_follow {
            *latest = Latest { wave: latest.wave + 1, ..Latest::default() };
        }
        latest.has_question |= matches!(op, Op::Try(_) | Op::Check(_));
        latest.slots = latest.slots.or(slots);
        claims.insert(claim.id, latest.wave);
        match waves.get_mut(latest.wave) {
            Some(wave) => wave.push((place, op)),
            None => waves.push(vec![(place, op)]),
        }
    }
    waves
}

#[cfg(test)]
mod tests {
    use lock_core::store::{Claim, ClaimId};

    use super::*;

    fn claim(name: &str, id: u128) -> Claim {
        Claim { name: name.into(), id: ClaimId(id), mode: Mode::Exclusive }
    }

    fn places(ops: &[Op]) -> Vec<Vec<usize>> {
        split(ops).iter().map(|wave| wave.iter().map(|(place, _)| *place).collect()).collect()
    }

    #[test]
    fn releases_joins_and_a_last_check_share_one_wave() {
        let [a, b, c, d] = [1, 2, 3, 4].map(|id| claim("n", id));
        let ops =
            [Op::Withdraw(a), Op::Join(b.clone()), Op::Withdraw(c), Op::Join(d), Op::Check(b)];
        assert_eq!(places(&ops), [[0, 1, 2, 3, 4]]);
    }

    #[test]
    fn a_withdrawal_never_passes_a_try_or_its_own_join() {
        let ops = [
            Op::Try(claim("n", 1)),
            Op::Withdraw(claim("n", 2)),
            Op::Join(claim("m", 3)),
            Op::Withdraw(claim("m", 3)),
        ];
        assert_eq!(places(&ops), [[0, 2], [1, 3]]);
    }
}
