//! An axum service whose slow pages are each built once, however many requests miss the cache.
//!
//! Run it as `FENCELOCK_URL=redis://127.0.0.1 cargo run --features redis --example service`, and
//! then `curl http://127.0.0.1:3000/pages/home` from several terminals at once. An argument gives
//! another address. A real fleet shares the cache, as it shares the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use fencelock::{Error, Locks};
use tokio::sync::RwLock;

#[derive(Clone)]
struct App {
    locks: Locks,
    cache: Arc<RwLock<HashMap<String, String>>>,
}

async fn page(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<String, (StatusCode, String)> {
    let look = || async { Ok(app.cache.read().await.get(&name).cloned()) };
    let load = async |_held| {
        println!("building {name:?}");
        tokio::time::sleep(Duration::from_secs(2)).await;
        let page = format!("This is the page {name:?}.\n");
        app.cache.write().await.insert(name.clone(), page.clone());
        Ok(page)
    };
    let request = app.locks.lock(format!("page:{name}")).timeout(Duration::from_secs(10));
    request.single_flight(look, load).await.map_err(|error: Error| match error {
        Error::Name(_) => (StatusCode::BAD_REQUEST, format!("{error}\n")),
        _ => {
            eprintln!("{error}");
            (StatusCode::SERVICE_UNAVAILABLE, "Try again soon.\n".into())
        }
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("FENCELOCK_URL").map_err(
        |_| "set FENCELOCK_URL to a store that all copies share, as in redis://127.0.0.1",
    )?;
    // Lazily, so that the service starts, and serves what is cached, while the store is down.
    let locks = fencelock::connect_lazy(url)?;
    let app = App { locks: locks.clone(), cache: Arc::default() };
    let router =
        axum::Router::new().route("/pages/{name}", axum::routing::get(page)).with_state(app);

    let listener =
        tokio::net::TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into()))
            .await?;
    println!("listening on http://{}/pages/home", listener.local_addr()?);
    axum::serve(listener, router)
        .with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) })
        .await?;
    Ok(locks.close().await?)
}
