//! The rule for the epoch record.

use std::time::Duration;

use lock_core::Config;
use lock_core::store::{EpochRecord, EpochTracker, Partition, ServerState};
use proptest::prelude::*;

const START: u64 = 1_800_000_000_000;
const SECOND: u64 = 1000;

/// A store that has nothing but the record.
struct Store {
    record: Option<String>,
    partition: Partition,
    server: String,
    now: u64,
}

struct Client(EpochTracker, Config);

fn client(options: &str) -> Client {
    Client(EpochTracker::default(), format!("memory://?{options}").parse().unwrap())
}

impl Store {
    fn new() -> Self {
        Self { record: None, partition: Partition(0), server: "first".into(), now: START }
    }

    /// A store whose first pause is long over.
    fn used_by(clients: &[&Client]) -> Self {
        let mut store = Self::new();
        store.check(&client(""));
        store.now += 3600 * SECOND;
        clients.iter().for_each(|client| assert_eq!(store.pause(client), 0));
        store
    }

    fn check(&mut self, Client(tracker, config): &Client) -> EpochRecord {
        let found = self.record.as_deref().and_then(EpochRecord::parse);
        let (id, now) = (Some(&*self.server), self.now);
        let server = ServerState { partition: self.partition, id, now, last_possible_loss: now };
        let record = tracker.next_record(found.as_ref(), server, config);
        self.record = Some(record.to_string());
        tracker.accept(self.partition, &record).unwrap();
        record
    }

    /// For how many more seconds the client is paused.
    fn pause(&mut self, client: &Client) -> u64 {
        let left = self.check(client).epoch(self.now).pause_left(&client.1);
        (left + Duration::from_millis(500)).as_secs()
    }
}

#[test]
fn a_missing_record_or_another_server_pauses_every_client_from_then_on() {
    let damages: [fn(&mut Store); 3] = [
        |store| store.record = None,
        |store| store.record = Some("2 first nonsense".into()),
        |store| store.server = "second".into(),
    ];
    for damage in damages {
        let mut store = Store::used_by(&[]);
        damage(&mut store);
        assert_eq!(store.pause(&client("")), 10);
        store.now += 4 * SECOND;
        assert_eq!(store.pause(&client("")), 6);
        assert_eq!(store.pause(&client("safety=relaxed")), 0);
    }
}

#[test]
fn a_client_notices_a_record_that_has_gone_back_in_time() {
    let witness = client("");
    let mut store = Store::used_by(&[&witness]);
    let backup = store.record.take();
    store.check(&witness);
    (store.record, store.now) = (backup, store.now + 60 * SECOND);
    assert_eq!(store.pause(&witness), 10);
}

#[test]
fn the_pause_lasts_the_longest_lease_that_the_record_or_any_client_knows() {
    let (long, short) = (client("lease=30s&max_lease=30s"), client(""));
    let mut store = Store::used_by(&[&long, &short]);
    assert!(store.check(&short).lease_finding(&short.1).fix.unwrap().contains("max_lease=30s"));
    assert_eq!(store.check(&long).lease_finding(&long.1).fix, None);
    store.server = "second".into();
    assert_eq!(store.pause(&client("")), 30);

    store.check(&short);
    (store.record, store.now) = (None, store.now + 60 * SECOND);
    assert_eq!(store.pause(&client("")), 10);
    store.check(&short);
    assert_eq!(store.pause(&client("")), 30);
}

#[test]
fn a_lease_that_came_after_the_loss_or_is_no_longer_used_pauses_nobody_else() {
    let (long, short) = (client("lease=1h&max_lease=1h"), client(""));
    let mut store = Store::new();
    store.check(&short);
    store.now += 20 * SECOND;
    store.check(&long);
    assert_eq!((store.pause(&long), store.pause(&short)), (3580, 0));
    (store.server, store.now) = ("second".into(), store.now + 3 * 3600 * SECOND);
    assert_eq!(store.pause(&short), 10);
}

#[test]
fn a_new_name_for_a_server_that_lost_nothing_starts_no_pause() {
    let (Client(tracker, config), mut store) = (client(""), Store::used_by(&[]));
    let found = store.check(&client("lease=2h&max_lease=2h"));
    let (partition, now) = (store.partition, store.now);
    let renamed = ServerState { partition, id: Some("renamed"), now, last_possible_loss: START };
    let record = tracker.next_record(Some(&found), renamed, &config);
    assert_eq!(record.epoch(now).check_pause(&config), Ok(()));
}

#[test]
fn one_shard_s_record_is_not_taken_for_an_earlier_one_of_another() {
    let (witness, long) = (client(""), client("lease=1h&max_lease=1h"));
    let mut shards =
        [Store::new(), Store { partition: Partition(1), now: START + 5, ..Store::new() }];
    for shard in &mut shards {
        shard.check(&witness);
        shard.now += 300 * SECOND;
        shard.check(&long);
    }
    assert_eq!(shards.map(|mut shard| shard.pause(&witness)), [0, 0]);
}

#[test]
fn the_first_offset_wins_and_outlives_the_record() {
    let (first, second, without) = (client(""), client(""), client(""));
    let mut store = Store::used_by(&[&without]);
    assert!(first.0.propose_token_offset(500) && second.0.propose_token_offset(700));
    for client in [&first, &second, &without] {
        store.check(client);
        assert_eq!(client.0.token_offset(), 500);
    }
    store.record = None;
    assert_eq!(store.check(&without).token_offset(), 500);

    let (late, mut wiped) = (client(""), Store::new());
    late.0.propose_token_offset(900);
    assert!(first.0.accept(Partition(0), &wiped.check(&late)).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Otherwise each client would keep making the others' batches out of date.
    #[test]
    fn clients_settle_on_one_record(steps in prop::collection::vec((0..5_usize, 0..900_u64), 0..40)) {
        let clients = ["lease=1s", "lease=10s", "lease=5m&max_lease=5m"].map(client);
        let mut store = Store::new();
        for (step, seconds) in steps {
            store.now += seconds * SECOND;
            match step {
                3 => store.record = None,
                4 => store.server.push('x'),
                _ => prop_assert!(store.check(&clients[step]).longest_lease() >= clients[step].1.lease()),
            }
        }
        let settled = clients.iter().map(|client| store.check(client)).last().unwrap();
        for client in &clients {
            prop_assert_eq!(&store.check(client), &settled);
        }
    }

    #[test]
    fn any_text_parses_or_counts_as_missing(text in "2( [0-9a-z-]{0,21}){0,8}") {
        if let Some(record) = EpochRecord::parse(&text) {
            let _ = record.epoch(START).pause_left(&client("").1);
            prop_assert_eq!(EpochRecord::parse(&record.to_string()), Some(record));
        }
    }
}
