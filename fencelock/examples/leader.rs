//! One leader among any number of copies, with a graceful shutdown.
//!
//! Start it in two terminals with the same `FENCELOCK_URL`. Ctrl-C makes the leader finish its
//! round and hand over at once. If it is killed, the other leads within about a lease.

use std::time::Duration;

use fencelock::{Error, Term};

async fn schedule(term: Term) -> Result<(), Error> {
    while !term.is_stopping() {
        println!("leading with token {}", term.token());
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    println!("the last round is done; stepping down");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let locks =
        fencelock::connect(std::env::var("FENCELOCK_URL").unwrap_or("memory://".into())).await?;

    let mut follower = locks.follow("scheduler");
    tokio::spawn(async move {
        while let Ok(leader) = follower.changed().await {
            match leader {
                Some(leader) => println!("the leader is {:?}", leader.label),
                None => println!("nobody leads"),
            }
        }
    });

    locks.lock("scheduler").lead(tokio::signal::ctrl_c(), schedule).await?;
    locks.close().await
}
