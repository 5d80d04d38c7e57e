//! An axum service whose slow pages are each built once, however many requests miss its Redis cache.
//!
//! ```sh
//! export FENCELOCK_URL=redis://127.0.0.1 CACHE_URL=redis://127.0.0.1
//! cargo run --features redis --example service 127.0.0.1:3000   # start as many as you like
//! curl http://127.0.0.1:3000/pages/home                         # from several terminals at once
//! curl http://127.0.0.1:3000/health
//! ```
//!
//! A copy needs the module `shutdown` beside it, and the crates anyhow, axum, tokio with the feature
//! `signal`, and redis with the features `tokio-comp` and `connection-manager`.

mod shutdown;

use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use fencelock::{Health, Held, Locks};
use redis::AsyncCommands;
use redis::aio::ConnectionManager;

const CACHE_SECONDS: u64 = 60;

#[derive(Clone)]
struct App {
    locks: Locks,
    cache: ConnectionManager,
}

impl App {
    /// The page, or `None` if there is no such page. That answer is shared, but not cached.
    async fn page(&self, name: &str) -> anyhow::Result<Option<String>> {
        let key = format!("page:{name}");
        let look = || async {
            let cached: Option<String> = self.cache.clone().get(&key).await?;
            anyhow::Ok(cached.map(Some))
        };
        let load = async |held: Option<Held>| {
            if held.is_none() {
                eprintln!("the lock store is unavailable, so {name:?} is built without the lock");
            }
            let page = build(name).await;
            if let Some(page) = &page {
                let () = self.cache.clone().set_ex(&key, page, CACHE_SECONDS).await?;
            }
            Ok(page)
        };
        // If the lock store is down, each process builds the page once, which is better than no page.
        self.locks
            .lock(&key)
            .timeout(Duration::from_secs(10))
            .fail_open()
            .single_flight(look, load)
            .await
    }
}

/// Stands for a slow query.
async fn build(name: &str) -> Option<String> {
    println!("building {name:?}");
    tokio::time::sleep(Duration::from_secs(2)).await;
    (name != "missing").then(|| format!("This is the page {name:?}.\n"))
}

async fn page(State(app): State<App>, Path(name): Path<String>) -> Result<String, StatusCode> {
    match app.page(&name).await {
        Ok(page) => page.ok_or(StatusCode::NOT_FOUND),
        Err(error) if matches!(error.downcast_ref(), Some(fencelock::Error::Name(_))) => {
            Err(StatusCode::URI_TOO_LONG)
        }
        Err(error) => {
            eprintln!("cannot serve {name:?}: {error}");
            Err(StatusCode::SERVICE_UNAVAILABLE)
        }
    }
}

/// This service works without its lock store, so alert on this endpoint. A service that needs its
/// locks would use it as its readiness probe.
async fn health(State(app): State<App>) -> (StatusCode, String) {
    let unavailable =
        |why: String| (StatusCode::SERVICE_UNAVAILABLE, format!("the lock store is {why}\n"));
    match app.locks.health().await {
        Health::Up => (StatusCode::OK, "the lock store is up\n".into()),
        Health::Paused(left) => unavailable(format!("paused for {left:.1?}")),
        _ => unavailable("down".into()),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let variable = |name: &str| {
        std::env::var(name).with_context(|| format!("set {name}, as in redis://127.0.0.1"))
    };
    // Lazily, so that the service starts while the lock store is down.
    let locks = fencelock::connect_lazy(variable("FENCELOCK_URL")?)?;
    // A store that is new pauses from its first use, so that should not be the first request.
    println!("the lock store is {:?}", locks.health().await);
    let cache = ConnectionManager::new(redis::Client::open(variable("CACHE_URL")?)?).await?;
    let router = axum::Router::new()
        .route("/pages/{name}", get(page))
        .route("/health", get(health))
        .with_state(App { locks: locks.clone(), cache });

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let (listener, shutdown) =
        (tokio::net::TcpListener::bind(address).await?, shutdown::requested()?);
    println!("listening on http://{}/pages/home", listener.local_addr()?);
    // The requests that are under way finish first, so no load is cut short.
    axum::serve(listener, router).with_graceful_shutdown(shutdown).await?;
    if let Err(error) = locks.close().await {
        eprintln!("some locks are left to expire: {error}");
    }
    Ok(())
}
