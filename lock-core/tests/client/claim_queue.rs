//! The pure queue agrees with the admission rule, applied afresh to a plain list after each step.

use std::time::Duration;

use lock_core::store::{Claim, ClaimId, ClaimQueue, Context, Moment, Op, State};
use lock_core::{Config, Mode, Token};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LEASE: u64 = 10;
const MODES: [Mode; 4] = [Mode::Exclusive, Mode::Shared, Mode::Slots(2), Mode::Slots(3)];

#[derive(Clone, Copy, Debug)]
enum Step {
    Join,
    Try,
    Check,
    Withdraw,
    Renew,
    Revoke,
}

struct Listed {
    claim: Claim,
    token: Token,
    expires_at: u64,
    revoked: bool,
}

/// Takes the step on the list, and returns the answer with no times in it.
fn expected(list: &mut Vec<Listed>, step: Step, claim: &Claim, token: Token, now: u64) -> String {
    list.retain(|listed| listed.expires_at > now);
    let modes: Vec<Mode> = list.iter().map(|listed| listed.claim.mode).collect();
    let granted = Mode::granted(modes.clone());
    let Some(place) = list.iter().position(|listed| listed.claim == *claim) else {
        let is_next = Mode::granted(modes.iter().copied().chain([claim.mode])) > list.len();
        return match (step, claim.mode.mismatch(modes)) {
            (Step::Join | Step::Try, Some(slots)) => format!("Mismatch({slots})"),
            (Step::Try, None) if !is_next => "Busy".into(),
            (Step::Join | Step::Try, None) => {
                let (claim, expires_at) = (claim.clone(), now + LEASE);
                list.push(Listed { claim: claim.clone(), token, expires_at, revoked: false });
                expected(list, step, &claim, token, now)
            }
            _ => "Gone".into(),
        };
    };
    let ahead = list[..place].last().filter(|ahead| ahead.claim.mode == Mode::Exclusive);
    let own_ahead =
        ahead.filter(|ahead| ahead.claim.id.has_same_client(claim.id)).map(|ahead| ahead.token);
    let listed = &mut list[place];
    match step {
        Step::Withdraw => {
            return if list.remove(place).revoked { "Revoked" } else { "Withdrawn" }.into();
        }
        Step::Renew if !listed.revoked => listed.expires_at = now + LEASE,
        Step::Revoke => listed.revoked |= place < granted,
        _ => {}
    }
    match (listed.revoked, place < granted) {
        (true, _) => "Revoked".into(),
        (false, true) => format!("Held {} for {}", listed.token, listed.expires_at - now),
        (false, false) if let (Step::Join, Some(ahead)) = (step, own_ahead) => {
            format!("{} behind {ahead} for {}", listed.token, listed.expires_at - now)
        }
        (false, false) => format!("Waiting for {}", listed.expires_at - now),
    }
}

fn actual(
    queue: &mut ClaimQueue,
    step: Step,
    claim: &Claim,
    token: Token,
    context: Context,
) -> String {
    let op = match step {
        Step::Join => Op::Join,
        Step::Try => Op::Try,
        Step::Withdraw => Op::Withdraw,
        Step::Check => Op::Check,
        Step::Renew => {
            queue.renew(claim.id, context);
            Op::Check
        }
        Step::Revoke => {
            let own = queue.claims().find(|stored| stored.id == claim.id).map(|it| it.token);
            queue.revoke(own.unwrap_or(token), context.now);
            Op::Check
        }
    };
    let left = |until: Moment| until.since(context.sent).as_secs();
    match queue.apply(&op(claim.clone()), token, context) {
        State::Held { token, until } => format!("Held {token} for {}", left(until)),
        State::Waiting { until, .. } => format!("Waiting for {}", left(until)),
        State::Behind { until, token, predecessor } => {
            format!("{token} behind {predecessor} for {}", left(until))
        }
        state => format!("{state:?}"),
    }
}

fn steps() -> impl Strategy<Value = Vec<(Step, usize, u64, bool)>> {
    use Step::*;
    let step = prop::sample::select(&[Join, Join, Join, Try, Check, Withdraw, Renew, Revoke]);
    prop::collection::vec((step, 0..12_usize, 0..2_u64, any::<bool>()), 0..120)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_queue_answers_as_the_rule_does_also_after_it_is_stored_and_read_back(steps in steps()) {
        let config: Config = format!("memory://?lease={LEASE}s").parse().unwrap();
        let (mut queue, mut list, mut now) = (ClaimQueue::default(), Vec::new(), 0);
        for (number, (step, id, seconds, reloads)) in (1_u64..).zip(steps) {
            now += seconds;
            let claim = Claim { name: "x".into(), id: ClaimId((id as u128 / 8) << 64 | id as u128), mode: MODES[id % 4] };
            let token = Token::try_from(number).unwrap();
            let context = Context { config: &config, client: 0, now: Duration::from_secs(now), sent: Moment::now() };
            prop_assert_eq!(
                actual(&mut queue, step, &claim, token, context),
                expected(&mut list, step, &claim, token, now)
            );
            if reloads {
                queue = queue.claims().cloned().collect();
            }
        }
    }
}
