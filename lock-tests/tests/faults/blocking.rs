//! The blocking API, whose I/O runs on a thread of its own.

use std::time::Duration;

use fencelock::{Error, Run, blocking};
use lock_tests::servers::Setup;
use lock_tests::worker::JOB;

use crate::stage::{LONG_LEASE, Stage, on_a_thread};

pub async fn blocking_client_holds_while_its_thread_sleeps_and_leaves_nothing(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let url = stage.url.clone();
    on_a_thread(move || {
        let locks = blocking::connect(&url).unwrap();
        let guard = locks.lock(JOB).acquire().unwrap();
        std::thread::sleep(LONG_LEASE * 3 / 2);
        assert!(guard.is_held());
        assert_eq!(locks.inspect(JOB).unwrap().holders[0].token, Some(guard.token()));
    })
    .await;
    // At once, and so not because the lease ran out.
    assert_eq!(stage.queue().await.holders, []);
    stage.until_nothing_is_stored().await;

    let url = stage.url.clone();
    on_a_thread(move || {
        let locks = blocking::connect(&url).unwrap();
        let run = || locks.lock(JOB).cooldown(Duration::from_secs(3600)).run(|_| Ok::<_, Error>(7));
        assert_eq!(run().unwrap(), Run::Ran(7));
        assert!(matches!(run().unwrap(), Run::Skipped { .. }));
    })
    .await;
}
