//! The admission rule, tokens and URLs, on generated input.

use futures_util::FutureExt;
use lock_core::store::{Claim, ClaimId, Op, State};
use lock_core::{Config, DistributedLock, MemoryStore, Mode, Token};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn mode() -> impl Strategy<Value = Mode> {
    select(&[Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(2), Mode::Slots(2)][..])
}

/// Its words are `zq` and 7391, which no message has.
fn password() -> impl Strategy<Value = String> {
    "(zq|7391|[@/#?%:,&=]|%40|\\?lease=|\\?prefix=|&safety=){1,7}"
}

fn apply(store: &MemoryStore, op: Op) -> State {
    store.apply(&[op]).now_or_never().unwrap().remove(0).unwrap()
}

/// All that a user can get to see of a URL.
fn shown(url: &str) -> String {
    match url.parse::<Config>() {
        Ok(config) => format!("{config} {config:?} {:?}", config.backend_options(&[]).err()),
        Err(error) => format!("{error} {error:?}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_granted_are_the_longest_front_without_a_conflict(queue in vec(mode(), 0..8)) {
        let fits = |front: &[Mode]| front.iter().all(|&mode| match mode {
            Mode::Exclusive => front.len() == 1,
            Mode::Shared => front.iter().all(|&other| other == mode),
            Mode::Slots(slots) => front.len() <= slots as usize && front[0] == mode,
        });
        let longest = (0..=queue.len()).rfind(|&length| fits(&queue[..length]));
        prop_assert_eq!(Some(Mode::granted(queue)), longest);
    }

    #[test]
    fn no_arrival_or_departure_takes_a_grant_away(
        mut queue in vec(mode(), 1..8), arrival in mode(), leaver: Index,
    ) {
        let (granted, leaver) = (Mode::granted(queue.clone()), leaver.index(queue.len()));
        queue.remove(leaver);
        queue.push(arrival);
        prop_assert!(Mode::granted(queue) >= granted - usize::from(leaver < granted));
    }

    #[test]
    fn the_memory_store_follows_the_admission_rule(
        steps in vec((mode(), any::<Option<Index>>()), 1..12),
    ) {
        let (store, mut queue) = (MemoryStore::new(), Vec::new());
        for (id, (mode, leaver)) in (0..).zip(steps) {
            let claim = Claim { name: "report".into(), id: ClaimId(id), mode };
            queue.push(claim.clone());
            apply(&store, Op::Join(claim));
            if let Some(leaver) = leaver {
                apply(&store, Op::Withdraw(queue.remove(leaver.index(queue.len()))));
            }
            let granted = Mode::granted(queue.iter().map(|claim| claim.mode));
            for (place, claim) in queue.iter().enumerate() {
                let state = apply(&store, Op::Check(claim.clone()));
                prop_assert_eq!(matches!(state, State::Held { .. }), place < granted);
            }
        }
    }

    #[test]
    fn a_token_keeps_its_value_and_order_in_every_form(a in 1..=i64::MAX, b in 1..=i64::MAX) {
        let token = Token::try_from(a)?;
        prop_assert_eq!((i64::from(token), u64::from(token)), (a, a as u64));
        prop_assert_eq!(token.to_string().parse(), Ok(token));
        prop_assert_eq!(serde_json::to_string(&token)?, a.to_string());
        prop_assert_eq!(serde_json::from_str::<Token>(&a.to_string())?, token);
        prop_assert_eq!(token.cmp(&Token::try_from(b)?), a.cmp(&b));
    }

    #[test]
    fn only_positive_signed_numbers_are_tokens(
        edge in select(&[0, i64::MIN as i128, i64::MAX as i128, u64::MAX as i128][..]),
        offset in -3..3_i128,
    ) {
        let number = edge + offset;
        let valid = (1..=i64::MAX.into()).contains(&number);
        prop_assert_eq!(number.to_string().parse::<Token>().is_ok(), valid);
        prop_assert_eq!(serde_json::from_str::<Token>(&number.to_string()).is_ok(), valid);
    }

    #[test]
    fn any_text_gives_a_config_or_an_error_that_is_safe_to_print(
        url in "(redis://|unix:/)?(?s:.|[\\[\\]@/#?%:,&=0-9]|%1b|::1|\\?lease=|&label=|9{20}s){0,12}",
    ) {
        let shown = shown(&url);
        prop_assert!(!shown.contains(char::is_control), "{shown:?}");
    }

    #[test]
    fn an_encoded_password_arrives_whole(password in "\\PC{1,12}") {
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        let config: Config = format!("mysql://app:{encoded}@db/shop").parse()?;
        prop_assert_eq!(config.to_string(), "mysql://db/shop");
        prop_assert_eq!(config.password().now_or_never(), Some(Ok(Some(password))));
    }

    #[test]
    fn no_part_of_a_password_is_shown(
        user in "(app)?", password in password(), rest in "(:6379)?(/2)?(\\?lease=1s)?",
    ) {
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC).to_string();
        for password in [password, encoded] {
            let shown = shown(&format!("redis://{user}:{password}@cache{rest}"));
            // The default label has the process id, which can be any number.
            let shown = shown.replace(&format!(":{}\"", std::process::id()), "");
            prop_assert!(!shown.contains("zq") && !shown.contains("7391"), "{shown}");
        }
    }
}
