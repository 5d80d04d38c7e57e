//! How much work the scripts ask of the server, counted in commands.

use lock_tests::servers::redis::{Server, image};

use crate::*;

/// How many commands the server runs for a batch, those in the script included.
async fn commands(server: &Server, store: &RedisStore, ops: Vec<Op>) -> usize {
    let mut admin = server.admin().await.unwrap();
    redis::cmd("CONFIG").arg("RESETSTAT").exec_async(&mut admin).await.unwrap();
    assert!(store.apply(&ops).await.iter().all(Result::is_ok));
    let stats: redis::InfoDict = redis::cmd("INFO").query_async(&mut admin).await.unwrap();
    stats.get("total_commands_processed").unwrap()
}

#[tokio::test]
async fn uncontended_cycle_costs_one_command_and_a_hand_off_does_not_grow_with_the_queue() {
    let server = Server::new(image(0), "").await;
    let store = store(&server.url(), "max_lease=1h&lease=1h&safety=relaxed");
    apply(&store, Op::Check(claim("warm", Mode::Exclusive))).await.unwrap();

    let claims: Vec<_> = (0..500).map(|name| claim(&name.to_string(), Mode::Exclusive)).collect();
    let joining = commands(&server, &store, claims.iter().cloned().map(Op::Join).collect()).await;
    let leaving = commands(&server, &store, claims.into_iter().map(Op::Withdraw).collect()).await;
    assert!((500..530).contains(&(joining + leaving)), "{joining} and {leaving}");

    let mut costs = Vec::new();
    for waiters in [100, 10_000] {
        let name = format!("{waiters} waiters");
        let claims: Vec<_> = (0..=waiters).map(|_| claim(&name, Mode::Exclusive)).collect();
        for claims in claims.chunks(500) {
            store.apply(&claims.iter().cloned().map(Op::Join).collect::<Vec<_>>()).await;
        }
        assert_eq!(store.inspect(&name).await.unwrap().waiters.len(), waiters);
        let ops = [0, 50].map(|at| Op::Withdraw(claims[at].clone())).into_iter();
        costs.push(
            commands(&server, &store, ops.chain([Op::Check(claims[70].clone())]).collect()).await,
        );
    }
    assert_eq!(costs[0], costs[1]);
}
