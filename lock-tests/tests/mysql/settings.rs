//! Servers that are set up, or behave, unlike the usual.

use std::time::Duration;

use lock_core::store::{Claim, Moment, Op, State, StoreError};
use lock_core::{DistributedLock, Mode};
use lock_tests::servers::mysql::{Flavor, Server, run, url};
use lock_tests::servers::{Break, Proxy, eventually};

use crate::client::{Client, Database, STEADY, claim, is_held};
use crate::proxy::SessionProxy;

on_both!(
    a_slow_write_does_not_shorten_the_lease,
    a_renewal_never_undoes_a_later_one,
    the_drivers_own_options_change_nothing,
    a_client_that_freezes_in_its_transaction_is_rolled_back,
    a_healthy_server_needs_no_fix,
    a_table_without_row_locks_is_refused,
    a_server_without_json_table_is_refused_before_any_table_is_created,
    a_dump_that_locks_the_tables_is_named,
);

async fn a_slow_write_does_not_shorten_the_lease(db: Database) {
    let (client, claim) = (db.client(STEADY).await, claim("n"));
    for write in ["INSERT", "UPDATE"] {
        db.sql(&format!("CREATE TRIGGER slow_{write} AFTER {write} ON fencelock_claims FOR EACH ROW DO SLEEP(0.3)")).await;
    }
    let end = || Moment::now() + client.config().lease();
    let joined = (end(), client.ask(Op::Join(claim.clone())).await);
    let renewed = (end(), client.extend(&claim).await);
    for (end, state) in [joined, renewed] {
        assert!(matches!(state, Ok(State::Held { until, .. }) if until >= end), "{state:?}");
    }
}

async fn a_renewal_never_undoes_a_later_one(db: Database) {
    let client = db.client(STEADY).await;
    let (held, _) = client.hold("n").await;
    db.sql("UPDATE fencelock_claims SET expires_at = '2999-01-01'").await;
    assert!(is_held(&client.extend(&held).await));
    assert_eq!(
        db.number("SELECT YEAR(expires_at) FROM fencelock_claims WHERE name = 'n'").await,
        2999
    );
}

async fn the_drivers_own_options_change_nothing(db: Database) {
    let options = "timezone=-11:00&charset=latin1&statement-cache-capacity=0&sslmode=disabled";
    let odd = db.client(&format!("{STEADY}&{options}&label=%E6%97%A5")).await;
    odd.hold("é日").await;
    db.client(&format!("{STEADY}&charset=binary")).await.wait("é日").await;
    let holder = db.client(STEADY).await.inspect("é日").await.unwrap().holders.remove(0);
    assert_eq!(holder.label, "日");
    assert!((3300..=3600).contains(&holder.lease_left.unwrap().as_secs()));
}

async fn a_client_that_freezes_in_its_transaction_is_rolled_back(db: Database) {
    let other = db.client(STEADY).await;
    let proxy = Proxy::start(db.server.container.port()).await;
    let url = url("app", proxy.port(), &db.name);
    let frozen = Client::connect(&url, "lease=2s&safety=relaxed").await;
    // Only a statement that fails can leave a transaction open.
    db.sql(
        "CREATE TRIGGER fail BEFORE INSERT ON fencelock_claims FOR EACH ROW \
        IF NEW.slots = -1 THEN DO SLEEP(1); SIGNAL SQLSTATE '45000'; END IF",
    )
    .await;
    let ops = [Op::Join(Claim { mode: Mode::Shared, ..claim("n") })];
    let take_over = async {
        let asleep = format!(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE db = '{}' AND state = 'User sleep'",
            db.name
        );
        eventually("the transaction is open", || async {
            (db.number(&asleep).await > 0).then_some(())
        })
        .await;
        proxy.break_connections(Break::BlackHole);
        other.hold_eventually("n").await
    };
    tokio::select! {
        biased;
        _ = take_over => {}
        states = frozen.apply(&ops) => panic!("the client did not freeze: {states:?}"),
    }
}

async fn a_healthy_server_needs_no_fix(db: Database) {
    let findings = db.client(STEADY).await.diagnose().await.unwrap();
    let topics: Vec<_> =
        findings.iter().map(|finding| (finding.topic, finding.fix.clone())).collect();
    assert_eq!(
        topics,
        ["version", "rights", "durability", "replication", "leases", "backups"]
            .map(|topic| (topic, None))
    );
}

async fn a_table_without_row_locks_is_refused(db: Database) {
    let client = db.client(STEADY).await;
    db.sql("ALTER TABLE fencelock_stripes ENGINE=MyISAM").await;
    let refusal = client.connect().await;
    assert!(
        matches!(&refusal, Err(StoreError::Unfit(why)) if why.contains("InnoDB")),
        "{refusal:?}"
    );
}

#[tokio::test]
async fn a_log_of_statements_and_a_spell_of_read_only_are_ridden_out() {
    let server = Server::start(Flavor::MySql, &["--binlog-format=STATEMENT"], None).await;
    crate::rows::contend(&server.url()).await;

    let client = Client::connect(&server.url(), STEADY).await;
    let (held, _) = client.hold("held").await;
    let mut admin = server.admin().await;
    run(&mut admin, "SET GLOBAL read_only = 1").await;
    let answer = client.apply(&[Op::Try(claim("n"))]).await.remove(0);
    assert!(
        matches!(&answer, Err(StoreError::Unavailable(why)) if why.contains("read-only")),
        "{answer:?}"
    );
    run(&mut admin, "SET GLOBAL read_only = 0").await;
    assert!(is_held(&client.extend(&held).await));
}

async fn a_server_without_json_table_is_refused_before_any_table_is_created(db: Database) {
    let misspell = |request: &mut [u8]| {
        while let Some(at) = request.windows(10).position(|word| word == b"JSON_TABLE") {
            request[at] = b'X';
        }
    };
    let proxy = SessionProxy::start(db.server.container.port(), misspell).await;
    let refusal = Client::new(&proxy.url(&db.name), STEADY).connect().await;
    let names_the_fix =
        matches!(&refusal, Err(StoreError::Unfit(why)) if why.contains("MySQL 8.0"));
    assert!(names_the_fix, "{refusal:?}");
    assert!(run(&mut db.admin().await, "SHOW TABLES").await.is_empty());
}

async fn a_dump_that_locks_the_tables_is_named(db: Database) {
    let client = db.client(STEADY).await;
    let (held, _) = client.hold("n").await;
    let mut dump = db.admin().await;
    run(&mut dump, "START TRANSACTION WITH CONSISTENT SNAPSHOT; SELECT * FROM fencelock_claims")
        .await;
    assert!(is_held(&client.renew(std::slice::from_ref(&held)).await[0]));

    run(&mut dump, "LOCK TABLES fencelock_claims READ LOCAL").await;
    let blocked = client.apply(&[Op::Withdraw(held)]).await.remove(0).unwrap_err();
    assert!(blocked.to_string().contains("--single-transaction"), "{blocked}");
}

#[tokio::test]
async fn innodb_read_only_is_named() {
    let server = Server::start(Flavor::MariaDb, &["--innodb-read-only"], None).await;
    let error = Client::new(&server.url(), STEADY).connect().await.unwrap_err();
    assert!(error.to_string().contains("innodb_read_only"), "{error}");
}

#[tokio::test]
async fn a_small_max_allowed_packet_gives_smaller_requests() {
    let server = Server::start(Flavor::MariaDb, &[], None).await;
    let options = format!("{STEADY}&prefix={}&label={}", "p".repeat(64), "l".repeat(255));
    let set_limit = async |kib: u32| {
        server.sql(&format!("SET GLOBAL max_allowed_packet = {kib} * 1024")).await;
    };
    for (kib, length) in [(64, 1000), (16, 1024), (16, 3)] {
        set_limit(kib).await;
        let names = Vec::from_iter((0..300).map(|n| format!("{n:0length$}")));
        let (holder, waiter) =
            (Client::new(&server.url(), &options), Client::new(&server.url(), &options));
        let [held, waiting] =
            [(); 2].map(|()| Vec::from_iter(names.iter().map(|name| claim(name))));
        let all = |kind: fn(Claim) -> Op, claims: &[Claim]| {
            Vec::from_iter(claims.iter().cloned().map(kind))
        };
        assert!(holder.apply(&all(Op::Try, &held)).await.iter().all(is_held));
        assert!(waiter.apply(&all(Op::Join, &waiting)).await.iter().all(Result::is_ok));
        assert!(holder.apply(&all(Op::Withdraw, &held)).await.iter().all(Result::is_ok));
        assert!(waiter.renew(&waiting).await.iter().all(is_held));
        assert!(waiter.apply(&all(Op::Withdraw, &waiting)).await.iter().all(Result::is_ok));

        for name in names.iter().take(40) {
            holder.stamp(name, Duration::from_micros(1)).await.unwrap();
        }
        holder.sweep().await.unwrap();
    }
    set_limit(15).await;
    let refusal = Client::new(&server.url(), STEADY).connect().await;
    assert!(
        matches!(&refusal, Err(StoreError::Unfit(why)) if why.contains("16384")),
        "{refusal:?}"
    );
}

#[tokio::test]
async fn a_server_that_prepares_no_more_statements_fails_no_request() {
    let server = Server::start(Flavor::MariaDb, &["--max-prepared-stmt-count=0"], None).await;
    let client = Client::connect(&server.url(), STEADY).await;
    for name in 0..20 {
        let states = client.apply(&[Op::Join(claim(&name.to_string()))]).await;
        assert!(is_held(&states[0]), "{states:?}");
    }
}
