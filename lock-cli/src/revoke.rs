//! `fencelock break`.

use fencelock::{Locks, Token};

use crate::exit::Exit;
use crate::output::print;
use crate::table::in_cooldown;
use crate::text::looked_under;

/// Revokes by token, so that a holder who comes after the inspection is never hit.
pub(crate) async fn revoke(
    locks: &Locks,
    name: &str,
    only: Option<Token>,
    force: bool,
) -> Result<(), Exit> {
    let mut holders = locks.inspect(name).await?.holders;
    holders.retain(|holder| only.is_none() || holder.token == only);
    let mut done = String::new();
    for holder in &holders {
        let label = &holder.label;
        match holder.token {
            Some(token) if locks.revoke(name, token).await? => {
                done += &format!("revoked token {token} of {label:?}\n");
            }
            None if !force => {
                return Err(Exit::no(format_args!(
                    "another library holds lock {name:?}, and cannot be told of a loss; \
                     make sure that its work has stopped, and add --force"
                )));
            }
            None if locks.remove_foreign(name).await? => {
                done += &format!("removed the foreign holder {label:?}\n");
            }
            _ => {}
        }
    }
    match only {
        _ if !done.is_empty() => print(&done),
        Some(token) => Err(Exit::no(format_args!("no holder of lock {name:?} has token {token}"))),
        None => Err(Exit::no(match locks.inspect_cooldown(name).await? {
            Some(cooldown) => format!(
                "lock {name:?} has no holder, but is {}; add --cooldown to end that",
                in_cooldown(&cooldown)
            ),
            None => format!(
                "lock {name:?} has no holder to revoke {}",
                looked_under(locks.config().prefix())
            ),
        })),
    }
}

pub(crate) async fn end_cooldown(locks: &Locks, name: &str) -> Result<(), Exit> {
    if locks.clear_cooldown(name).await? {
        return print(&format!("ended the cooldown of {name:?}\n"));
    }
    Err(Exit::no(format_args!(
        "lock {name:?} has no cooldown {}",
        looked_under(locks.config().prefix())
    )))
}
