//! The store format, spelled out. A later release must pass this unchanged, to run beside this one.
//!
//! Format 2 has the tables, claims, stamps and marker of format 1, and adds three kinds of row.

use std::time::Duration;

use lock_core::store::{Claim, ClaimId, Op, State};
use lock_core::{DistributedLock, Mode};
use lock_tests::servers::mysql::{DDL, run};
use sqlx::Row;

use crate::client::{Database, STEADY, claim};

on_both!(
    rows_are_written_as_format_1,
    format_2_adds_its_rows,
    rows_of_format_1_are_read,
    a_name_has_its_stripe
);

const TABLES: &str = "\
CREATE TABLE IF NOT EXISTS fencelock_claims (
  prefix     VARBINARY(64)   NOT NULL,
  name       VARBINARY(1024) NOT NULL,
  token      BIGINT          NOT NULL,
  id         BINARY(16)      NOT NULL,
  label      VARCHAR(255)    CHARACTER SET utf8mb4 NOT NULL,
  slots      BIGINT          NOT NULL,
  granted_at DATETIME(6),
  expires_at DATETIME(6)     NOT NULL,
  revoked    BOOLEAN         NOT NULL DEFAULT FALSE,
  PRIMARY KEY (id),
  UNIQUE KEY queue (prefix, name, token)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
CREATE TABLE IF NOT EXISTS fencelock_stamps (
  prefix     VARBINARY(64)   NOT NULL,
  name       VARBINARY(1024) NOT NULL,
  stamped_at DATETIME(6)     NOT NULL,
  expires_at DATETIME(6)     NOT NULL,
  PRIMARY KEY (prefix, name),
  KEY expiry (prefix, expires_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
CREATE TABLE IF NOT EXISTS fencelock_stripes (
  stripe SMALLINT NOT NULL PRIMARY KEY,
  token  BIGINT   NOT NULL DEFAULT 0
) ENGINE=InnoDB;
CREATE TABLE IF NOT EXISTS fencelock_marker (
  format     SMALLINT       NOT NULL PRIMARY KEY,
  server     VARBINARY(512) NOT NULL,
  since      BIGINT         NOT NULL,
  after_loss BOOLEAN        NOT NULL
) ENGINE=InnoDB;
";

const FENCES: &str = "\
CREATE TABLE IF NOT EXISTS fencelock_fences (
  name  VARBINARY(1024) NOT NULL PRIMARY KEY,
  token BIGINT          NOT NULL
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
";

#[test]
fn the_tables_are_created_and_documented_as_format_1() {
    assert_eq!(DDL, TABLES);
    assert_eq!(include_str!("../../../lock-mysql/src/fence.sql"), FENCES);
    let docs = include_str!("../../../docs/mysql.md");
    assert!(docs.contains(TABLES) && docs.contains(FENCES));
}

/// Each row of a query, as its columns with spaces between them.
async fn lines(db: &Database, columns: &str, rest: &str) -> Vec<String> {
    let sql = format!("SELECT CAST(CONCAT_WS(' ', {columns}) AS BINARY) FROM {rest}");
    run(&mut db.admin().await, &sql).await.iter().map(|row| row.get_unchecked(0)).collect()
}

async fn rows_are_written_as_format_1(db: Database) {
    let client = db.client(&format!("{STEADY}&prefix=shop&label=web")).await;
    let stripes = "SELECT SUM(stripe BETWEEN 0 AND 31 AND token = 0) FROM fencelock_stripes";
    assert_eq!(db.number(stripes).await, 32);
    for (id, mode) in [(0xa1, Mode::Exclusive), (0xa2, Mode::Shared), (0xa3, Mode::Slots(5))] {
        db.sql(&format!("UPDATE fencelock_stripes SET token = 9000000000000{id}000")).await;
        client.ask(Op::Join(Claim { name: "é".into(), id: ClaimId(id), mode })).await.unwrap();
    }
    client.stamp("job", Duration::from_secs(90)).await.unwrap();

    let claims = "prefix, HEX(name), token DIV 1000, HEX(id), label, slots, granted_at <= UTC_TIMESTAMP(6), \
        ROUND(TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(6), expires_at), -1), revoked";
    assert_eq!(
        lines(&db, claims, "fencelock_claims WHERE name < x'ff' ORDER BY token").await,
        [
            "shop C3A9 9000000000000161 000000000000000000000000000000A1 web 0 1 60 0",
            "shop C3A9 9000000000000162 000000000000000000000000000000A2 web -1 60 0",
            "shop C3A9 9000000000000163 000000000000000000000000000000A3 web 5 60 0",
        ]
    );
    let stamps = "prefix, name, TIMESTAMPDIFF(SECOND, stamped_at, expires_at)";
    assert_eq!(lines(&db, stamps, "fencelock_stamps WHERE name < x'ff'").await, ["shop job 90"]);
    let marker = "format, server IN (CAST(CONCAT_WS(' ', @@server_id \
          /*!80000 , @@server_uuid */ /*M! , @@hostname, @@port */) AS BINARY)), \
        TIMESTAMPDIFF(HOUR, '1970-01-01' + INTERVAL since MICROSECOND, UTC_TIMESTAMP(6)), after_loss";
    assert_eq!(lines(&db, marker, "fencelock_marker").await, ["1 1 0 0"]);
}

async fn format_2_adds_its_rows(db: Database) {
    db.client(&format!("{STEADY}&prefix=shop")).await.token_offset(77).await.unwrap();
    let columns = "HEX(prefix), HEX(name), token, slots, granted_at IS NULL, YEAR(expires_at)";
    let reserved = lines(&db, columns, "fencelock_claims ORDER BY prefix, name").await;
    assert_eq!(
        reserved,
        ["73686F70 FF 0 0 1 9999", "FF FF 0 0 1 9999", "FF FFFF73686F70 0 0 1 9999"]
    );

    let since = db.number("SELECT since FROM fencelock_marker").await;
    let created = "information_schema.tables WHERE table_schema = DATABASE() \
        AND table_name IN ('fencelock_claims', 'fencelock_stripes') ORDER BY table_name";
    let created = lines(&db, "FLOOR(UNIX_TIMESTAMP(create_time))", created).await.join(" ");
    let texts = lines(&db, "label", "fencelock_claims ORDER BY prefix, name").await;
    assert_eq!(texts[1], format!("{since} {created}"));
    assert_eq!(texts[2], texts[0]);
    let words: Vec<&str> = texts[0].split(' ').collect();
    let is_record = matches!(words[..], ["2", server, _, "0", "3600000", _, "77"]
        if server.starts_with(&format!("{since}-")));
    assert!(is_record, "{words:?}");
    let copy = "prefix, HEX(LEFT(name, 1)), SUBSTRING(name, 2), YEAR(expires_at)";
    assert_eq!(lines(&db, copy, "fencelock_stamps").await, [format!("shop FF {} 9999", texts[0])]);
}

async fn rows_of_format_1_are_read(db: Database) {
    let hours = |hours: i32| format!("UTC_TIMESTAMP(6) + INTERVAL {hours} HOUR");
    let (before, after) = (hours(-2), hours(3));
    db.sql(&format!(
        "{TABLES} INSERT INTO fencelock_claims VALUES \
           ('shop', 'n', 7, x'000000000000000000000000000000b2', 'one', 2, {before}, {after}, TRUE), \
           ('shop', 'n', 8, x'000000000000000000000000000000b1', 'two', 2, NULL, {after}, FALSE), \
           ('shop', 'n', 9, x'000000000000000000000000000000b0', 'three', -1, NULL, {after}, FALSE); \
         INSERT INTO fencelock_stamps VALUES ('shop', 'job', {before}, {after})"
    ))
    .await;
    let client = db.client(&format!("{STEADY}&prefix=shop")).await;

    let queue = client.inspect("n").await.unwrap();
    let in_hours = |span: Option<Duration>| span.map(|span| span.as_secs() / 3600);
    let seen = queue.holders.iter().chain(&queue.waiters).map(|entry| {
        let token = entry.token.map(u64::from);
        (entry.label.as_str(), token, entry.mode, in_hours(entry.held_for), entry.revoked)
    });
    assert_eq!(
        Vec::from_iter(seen),
        [
            ("one", Some(7), Mode::Slots(2), Some(2), true),
            ("two", Some(8), Mode::Slots(2), Some(0), false),
            ("three", Some(9), Mode::Shared, None, false),
        ]
    );
    let second = Claim { id: ClaimId(0xb1), mode: Mode::Slots(2), ..claim("n") };
    let state = client.ask(Op::Check(second)).await;
    assert!(matches!(state, Ok(State::Held { token, .. }) if u64::from(token) == 8), "{state:?}");
    assert_eq!(in_hours(client.stamped("job").await.unwrap()), Some(2));
}

async fn a_name_has_its_stripe(db: Database) {
    // The published FNV-1a of "foobar" is 0xbf9cf968, and that of "a" is 0xe40c292c.
    for (prefix, name, stripe) in [("foo", "bar", "20"), ("", "a", "0")] {
        let (_, token) = db.client(&format!("{STEADY}&prefix={prefix}")).await.hold(name).await;
        let drawn = format!("fencelock_stripes WHERE token = {token}");
        assert_eq!(lines(&db, "stripe", &drawn).await, [stripe]);
    }
}
