//! The option `token_offset`.

use std::io::Write;

use super::*;

/// Far above any store's own tokens, so that a token shows which multiple of this it was given.
const STEP: u64 = 1 << 60;

/// Of several first clients with different offsets, one wins and the others are refused. A client
/// without the option adopts the winner's, whether it is new or was already running.
///
/// If the backend leaves out `token_offset`, the case says on standard error that it is skipped.
pub async fn one_token_offset_wins_and_is_adopted(case: &Case) {
    let token = async |client: &Client| {
        let guard = client.lock("x").await.unwrap();
        let token = u64::from(guard.token());
        guard.release().await.unwrap();
        token
    };
    let running = case.client().await;
    assert!(token(&running).await < STEP);

    let offsets = [1, 2, 3, 4].map(|multiple| multiple * STEP);
    let open = |offset| Client::new(case.open(&format!("{SHORT_LEASE}&token_offset={offset}")));
    let rivals = offsets.map(open);
    let results = join_all(rivals.iter().map(|rival| rival.ready())).await;

    let store = case.backend().await;
    let recorded = store.token_offset(0).await.unwrap();
    if recorded == 0 {
        // Unlike `eprintln!`, this is shown for a test that passes.
        let note = "one_token_offset_wins_and_is_adopted is SKIPPED: the backend keeps no offset";
        let _ = writeln!(std::io::stderr(), "{note}");
    } else {
        assert!(offsets.contains(&recorded), "nobody proposed {recorded}");
        for ((offset, rival), result) in offsets.into_iter().zip(&rivals).zip(results) {
            if offset != recorded {
                assert!(matches!(result, Err(Error::Config(_))), "{offset} gave {result:?}");
                continue;
            }
            result.unwrap();
            let new = case.client().await;
            let tokens = [token(&running).await, token(rival).await, token(&new).await];
            assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
            assert_eq!(tokens.map(|token| token / STEP * STEP), [recorded; 3]);
        }
    }

    // Clients also stamp their offset for ten years, for the sake of store format 1.
    join_all(rivals.iter().map(|rival| rival.close())).await;
    let suffixes = offsets.iter().map(|offset| format!("={offset}")).chain([String::new()]);
    for stamp in suffixes.map(|suffix| format!("fencelock:token_offset{suffix}")) {
        store.stamp(&stamp, Duration::from_millis(1)).await.unwrap();
    }
}
