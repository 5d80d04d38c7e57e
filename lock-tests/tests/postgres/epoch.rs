//! The first use of a database, and each way in which it can lose a holder.

use futures_util::future::join_all;
use lock_core::DistributedLock;
use lock_core::store::{Moment, Op, State, StoreError};
use lock_postgres::DDL;
use lock_tests::Harness;
use lock_tests::servers::postgres::{Server, replicated, run, url, version};
use lock_tests::servers::{Break, PATIENCE, Proxy, eventually};
use sqlx::Row;

use crate::client::{Database, STEADY, ask, assert_error, claim, connect, hold, is_busy, open};

/// Long enough for a slow machine to look at the pause, and short enough to wait for.
const BRIEF: &str = "lease=4s&max_lease=4s";

const DROP_ALL: &str = "DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION app";

/// Which client meets the loss first.
#[derive(Clone, Copy)]
enum First {
    Holder,
    Newcomer,
}

/// `loss` erases a held lock. Nobody else may get it while its holder could still trust it.
/// `before` runs once the prefix has a token offset and a stamp, which must both survive.
async fn has_one_holder(
    url: &str,
    first: First,
    before: impl Future<Output = ()>,
    loss: impl Future<Output = ()>,
) {
    let holder = connect(url, BRIEF).await;
    assert_eq!(holder.token_offset(7).await, Ok(7));
    holder.stamp("job", PATIENCE).await.unwrap();
    before.await;
    let held = claim("x");
    let Ok(State::Held { token, until }) = ask(&holder, Op::Try(held.clone())).await else {
        panic!()
    };
    loss.await;

    let newcomer = open(url, BRIEF);
    let mut clients = [&holder, &newcomer];
    clients.rotate_left(first as usize);
    for client in clients {
        assert_error(ask(client, Op::Try(claim("x"))).await, "Paused", "");
    }
    // Only a withdrawal is answered.
    let answers = newcomer.apply(&[Op::Withdraw(claim("y")), Op::Join(claim("y"))]).await;
    assert!(matches!(answers[..], [Ok(State::Gone), Err(StoreError::Paused(_))]), "{answers:?}");

    let next = eventually("the lock is granted", || async {
        let Ok(State::Held { token, .. }) = ask(&newcomer, Op::Try(claim("x"))).await else {
            return None;
        };
        Some(token)
    });
    assert!(next.await > token, "the token did not rise");
    assert!(Moment::now() >= until);
    assert_eq!(newcomer.token_offset(0).await, Ok(7));
    assert!(newcomer.stamped("job").await.unwrap().is_some());
}

#[tokio::test]
async fn truncate_leaves_one_holder() {
    let db = Database::new().await;
    let truncate = db.sql("TRUNCATE fencelock_claims; ALTER SEQUENCE fencelock_tokens RESTART");
    has_one_holder(&db.url(), First::Holder, async {}, truncate).await;
}

#[tokio::test]
async fn delete_by_hand_leaves_one_holder() {
    let db = Database::new().await;
    let delete =
        db.sql("SET search_path = ''; DELETE FROM public.fencelock_claims WHERE name = 'x'");
    has_one_holder(&db.pooled_url(), First::Holder, async {}, delete).await;
}

#[tokio::test]
async fn restored_dump_leaves_one_holder() {
    let db = Database::new().await;
    let (dump, restore) = (db.on.server.dump(&db.name), db.on.server.restore(&db.name));
    has_one_holder(&db.url(), First::Newcomer, dump, restore).await;
}

#[tokio::test]
async fn restore_of_the_data_alone_leaves_one_holder() {
    let db = Database::new().await;
    let tables = ["claims", "stamps", "epochs", "marker"];
    let each = |sql: &str| tables.map(|table| sql.replace("{}", table)).concat();
    let dump = each("CREATE TABLE saved_{} AS TABLE fencelock_{};");
    let restore =
        each("DELETE FROM fencelock_{};") + &each("INSERT INTO fencelock_{} TABLE saved_{};");
    has_one_holder(&db.url(), First::Newcomer, db.sql(&dump), db.sql(&restore)).await;
}

#[tokio::test]
async fn restored_record_keeps_its_offset_beside_one_that_a_newcomer_wrote() {
    let db = Database::new().await;
    connect(&db.url(), STEADY).await;
    db.sql("INSERT INTO fencelock_epochs VALUES ('', '2 0-0-0 0 0 0 0 7')").await;
    let newcomer = open(&db.url(), STEADY);
    let _paused = newcomer.connect().await;
    assert_eq!(newcomer.token_offset(0).await, Ok(7));
}

/// A server whose clock is behind may have lost tokens that are above the time of the loss.
#[tokio::test]
async fn first_token_after_a_pause_is_above_the_time_at_its_end() {
    let db = Database::new().await;
    connect(&db.url(), BRIEF).await;
    db.sql("TRUNCATE fencelock_claims").await;
    let newcomer = open(&db.url(), BRIEF);
    let token = eventually("the lock is granted", || async {
        let Ok(State::Held { token, .. }) = ask(&newcomer, Op::Try(claim("x"))).await else {
            return None;
        };
        Some(i64::from(token))
    });
    assert!(token.await > db.number("SELECT since + 4000000 FROM fencelock_marker").await);
}

#[tokio::test]
async fn client_whose_address_turns_to_a_replica_is_refused() {
    let pair = replicated().await;
    let proxy = Proxy::start(pair.primary().container.port()).await;
    let client = connect(&url("app", proxy.port(), "locks"), STEADY).await;
    let has_tables = "SELECT FROM pg_class WHERE relname = 'fencelock_marker'";
    eventually("the replica has the tables", || async {
        pair.replica().sql(has_tables).await.pop()
    })
    .await;
    proxy.point_at(pair.replica().container.port());
    proxy.break_connections(Break::Reset);
    assert_error(client.inspect("x").await, "Unavailable", "");
    assert_error(client.inspect("x").await, "Unavailable", "is a replica");
    assert_error(client.stamped("x").await, "Unavailable", "is a replica");
}

#[tokio::test]
async fn crashes_and_a_restart_leave_one_holder() {
    // Commits then stay in memory for long enough to be lost.
    let server =
        Server::start(version(), &["wal_writer_delay=10s", "synchronous_commit=off"], None).await;
    // The postmaster lives on, so its start time shows nothing.
    let crash_a_session = async {
        let mut session = server.admin("locks").await;
        let pid: i32 = run(&mut session, "SELECT pg_backend_pid()").await[0].get(0);
        server.tool(&format!("kill -9 {pid}")).await;
        let has_recovered =
            || async { server.container.logs().await.contains("automatic recovery").then_some(()) };
        eventually("the server recovers", has_recovered).await;
        server.sql("").await;
    };
    has_one_holder(&server.url(), First::Newcomer, async {}, crash_a_session).await;
    has_one_holder(
        &format!("{}?prefix=b", server.url()),
        First::Holder,
        async {},
        server.restart(),
    )
    .await;

    // The files may have been swapped for older ones while the server was down.
    server.tool("kill -INT 1").await;
    eventually("the server stops", || async {
        (!server.container.is_running().await).then_some(())
    })
    .await;
    server.container.start().await;
    assert_error(ask(&open(&server.url(), BRIEF), Op::Try(claim("z"))).await, "Paused", "");
}

#[tokio::test]
async fn replica_is_refused_and_its_promotion_leaves_one_holder() {
    let pair = replicated().await;
    pair.replica().sql("").await;
    assert_error(open(&pair.replica().url(), BRIEF).connect().await, "Unavailable", "is a replica");
    let promote = async {
        pair.fail_over().await;
        assert!(pair.primary().sql("SELECT FROM fencelock_claims").await.is_empty());
    };
    has_one_holder(&pair.url(), First::Newcomer, pair.stop_replication(), promote).await;
}

#[tokio::test]
async fn many_clients_create_the_tables_at_once_and_none_pauses() {
    let db = Database::new().await;
    let urls = [db.url(), db.pooled_url()];
    let first_use =
        async |number: usize| is_busy(&connect(&urls[number % 2], STEADY).await, "x").await;
    let busy = join_all((0..24).map(first_use)).await;
    assert_eq!(busy.iter().filter(|&&is_busy| !is_busy).count(), 1);
}

#[tokio::test]
async fn running_the_ddl_again_neither_starts_nor_hides_a_pause() {
    let db = Database::new().await;
    let migrate = format!("SET ROLE app; {DDL}");
    db.sql(&migrate).await;
    hold(&connect(&db.url(), STEADY).await, "x").await;
    db.sql(&migrate).await;
    assert!(is_busy(&connect(&db.url(), STEADY).await, "x").await);

    db.sql(&format!("DROP TABLE fencelock_claims, fencelock_marker; {migrate}")).await;
    assert_error(open(&db.url(), STEADY).connect().await, "Paused", "");
}

#[tokio::test]
async fn client_that_knew_the_dropped_tables_creates_them_and_pauses() {
    let db = Database::new().await;
    let client = connect(&db.pooled_url(), STEADY).await;
    let (held, _) = hold(&client, "x").await;
    db.sql(DROP_ALL).await;
    assert_eq!(client.renew(&[held]).await, [Ok(State::Gone)]);
    assert_error(open(&db.url(), &format!("{STEADY}&prefix=other")).connect().await, "Paused", "");
}

#[tokio::test]
async fn newcomer_in_the_middle_of_a_restore_pauses() {
    let db = Database::new().await;
    hold(&connect(&db.url(), STEADY).await, "x").await;
    let mut restore = db.admin().await;
    run(&mut restore, &format!("SET application_name = pg_restore; {DROP_ALL}")).await;
    assert_error(open(&db.url(), STEADY).connect().await, "Paused", "");
}

/// A large restore sets the sequence long after it has created the tables.
#[tokio::test]
async fn sequence_that_is_set_back_gives_no_lower_token() {
    let db = Database::new().await;
    let client = connect(&db.url(), STEADY).await;
    let (_, before) = hold(&client, "x").await;
    db.sql("SELECT setval('fencelock_tokens', 5)").await;
    assert!(hold(&client, "y").await.1 > before);
}
