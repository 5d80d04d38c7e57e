//! Adds a large batch of claims to empty queues, without reading the claims back.
//!
//! The `INSERT` skips each claim whose queue is not empty. If it skips none, all the claims are
//! granted, and the client computes their tokens. Otherwise the next request reads what happened.

use lock_core::store::Claim;
use lock_core::{Config, Token};

use crate::connection::Reply;
use crate::failure::Failure;
use crate::insert::{NewClaim, insert_from_json, json_fields, queue_of_new_claim};
use crate::marker::ServerCheck;
use crate::row::Row;
use crate::sql::{NOW, list};

/// The statement that adds `claims` in order, with the tokens that were just drawn from `stripe`.
pub(crate) fn insert(claims: &[NewClaim<'_>], stripe: u32, config: &Config) -> String {
    let json = list(claims.iter().map(|new| format!("[{}]", json_fields(new.claim))));
    let insert = insert_from_json(&json, "", claims.len(), NOW, config);
    let queue = queue_of_new_claim(config);
    format!("{insert} WHERE s.stripe = {stripe} AND (SELECT 1 {queue} LIMIT 1) IS NULL")
}

/// Reads the last token that was drawn. It gives no row if the server check is out of date.
pub(crate) fn read(server: ServerCheck) -> String {
    format!("SELECT LAST_INSERT_ID() FROM fencelock_marker WHERE {}", server.is_current())
}

/// The rows that `claims` have become if they were all added, and otherwise none.
pub(crate) fn parse(
    claims: &[NewClaim<'_>],
    inserted: &Reply,
    read: &Reply,
    config: &Config,
) -> Result<Vec<Row>, Failure> {
    if inserted.matched != claims.len() as u64 {
        return Ok(Vec::new());
    }
    let row = |(new, token): (&NewClaim<'_>, u64)| {
        let (&Claim { id, mode, .. }, lease_left) = (new.claim, config.lease());
        let token = Token::try_from(token).map_err(sqlx::Error::decode)?;
        Ok(Row { id, token, mode, is_revoked: false, is_granted: true, lease_left })
    };
    claims.iter().rev().zip((0..=read.value(0)?).rev()).map(row).collect()
}
