//! One leader among any number of copies, with a graceful shutdown.
//!
//! Start `FENCELOCK_URL=redis://127.0.0.1 cargo run --features redis --example leader` in two
//! terminals. Ctrl-C or SIGTERM makes the leader finish its round and hand over at once. If it is
//! killed, the other leads within about a lease.

mod shutdown;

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
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("FENCELOCK_URL").map_err(
        |_| "set FENCELOCK_URL to a store that all copies share, as in redis://127.0.0.1",
    )?;
    let locks = fencelock::connect(url).await?;

    let mut follower = locks.follow("scheduler");
    tokio::spawn(async move {
        while let Ok(leader) = follower.changed().await {
            match leader {
                Some(leader) => println!("the leader is {:?}", leader.label),
                None => println!("nobody leads"),
            }
        }
    });

    locks.lock("scheduler").lead(shutdown::requested()?, schedule).await?;
    if let Err(error) = locks.close().await {
        eprintln!("the lock is left to expire: {error}");
    }
    Ok(())
}
