//! What a subscriber of `tracing` and a recorder of `metrics` get to see.
#![cfg(test)]

use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::store::{Moment, Op, State, StoreError};
use lock_core::{Locks, MemoryStore};
use tokio::time::sleep;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl Lines {
    fn add(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    fn starting(&self, start: &str) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|line| line.starts_with(start)).cloned().collect()
    }
}

impl Subscriber for Lines {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut line = format!("span {}", span.metadata().name());
        span.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap()
        });
        self.add(line);
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(line, " {value:?}").unwrap(),
            "name" | "cause" => write!(line, " {field}={value:?}").unwrap(),
            "held_for" => self.add(format!("held_for {value:?}")),
            _ => {}
        });
        self.add(line);
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// One lock is taken over after 2 s. The next is held for 5 s, in which the store is down for 4 s.
async fn takeover_and_outage() {
    let store = MemoryStore::new();
    let locks = Locks::new(store.clone());
    let stuck = locks.lock("report").await.unwrap();
    tokio::spawn(async move { stuck.lost().await });
    let guard = locks.lock("report").takeover_after(Duration::from_secs(2)).await.unwrap();
    store.set_down(true);
    sleep(Duration::from_secs(4)).await;
    store.set_down(false);
    sleep(Duration::from_secs(1)).await;
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_acquire_has_a_span_and_each_mishap_one_event() {
    let lines = Lines::default();
    let _listening = tracing::subscriber::set_default(lines.clone());
    takeover_and_outage().await;
    assert_eq!(lines.starting("span"), [r#"span acquire name="report" mode=exclusive"#; 2]);
    assert_eq!(
        lines.starting("WARN"),
        [
            r#"WARN taking over a lock name="report""#,
            r#"WARN lock lost name="report" cause=it was revoked"#,
            "WARN the store fails requests",
        ]
    );
    assert_eq!(lines.starting("INFO"), ["INFO the store answers again"]);
}

#[path = "client/stub.rs"]
mod stub;

#[tokio::test(start_paused = true)]
async fn the_pause_after_data_loss_is_logged_once() {
    let lines = Lines::default();
    let _listening = tracing::subscriber::set_default(lines.clone());
    let locks = stub::client(|_| Some(Err(StoreError::Paused(stub::LEASE))));
    assert!(locks.lock("report").timeout(stub::LEASE / 2).await.is_err());
    assert_eq!(lines.starting("WARN"), ["WARN grants are paused"]);
}

/// The events of a client that holds a lock and tries another for 8 s, while `fails` says which of
/// its requests fail at that time.
async fn events(
    fails: impl Fn(&Op, u64) -> Option<StoreError> + Send + Sync + 'static,
) -> Vec<String> {
    let (lines, start) = (Lines::default(), tokio::time::Instant::now());
    let _listening = tracing::subscriber::set_default(lines.clone());
    let locks = stub::client(move |op| {
        let held = State::Held { token: "1".parse().ok()?, until: Moment::now() + stub::LEASE };
        let state = if matches!(op, Op::Withdraw(_)) { State::Withdrawn } else { held };
        Some(fails(op, start.elapsed().as_secs()).map_or(Ok(state), Err))
    });
    let _guard = locks.lock("held").await.unwrap();
    for _ in 0..8 {
        sleep(Duration::from_secs(1)).await;
        drop(locks.try_lock("tried").await);
    }
    [lines.starting("WARN"), lines.starting("INFO")].concat()
}

#[tokio::test(start_paused = true)]
async fn a_store_that_refuses_only_new_claims_does_not_seem_to_come_and_go() {
    let refuses = |op: &Op, second| matches!(op, Op::Try(_)) && second < 7;
    let full =
        events(move |op, second| refuses(op, second).then(|| StoreError::Full("full".into())));
    assert_eq!(full.await, ["WARN the store fails requests", "INFO the store answers again"]);
    let pause = |second| StoreError::Paused(Duration::from_secs(7 - second));
    let paused = events(move |op, second| refuses(op, second).then(|| pause(second)));
    assert_eq!(paused.await, ["WARN grants are paused", "INFO the pause is over"]);
}

#[tokio::test(start_paused = true)]
async fn one_closed_connection_is_no_event() {
    let is_closed = AtomicBool::new(true);
    let closed = move |_: &Op, second| second == 2 && is_closed.swap(false, Relaxed);
    let events = events(move |op, second| {
        closed(op, second).then(|| StoreError::Unavailable("closed".into()))
    });
    assert_eq!(events.await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_closed_connection_does_not_end_a_pause() {
    let is_closed = AtomicBool::new(true);
    let events = events(move |op, second| match op {
        Op::Try(_) if second == 3 && is_closed.swap(false, Relaxed) => {
            Some(StoreError::Unavailable("closed".into()))
        }
        Op::Try(_) => Some(StoreError::Paused(stub::LEASE)),
        _ => None,
    });
    assert_eq!(events.await, ["WARN grants are paused"]);
}

/// It starts itself again, to have a process with no subscriber whose standard error it can read.
#[tokio::test(start_paused = true)]
async fn a_program_with_no_subscriber_is_told_once_why_it_waits() {
    const NAME: &str = "a_program_with_no_subscriber_is_told_once_why_it_waits";
    if std::env::var_os(NAME).is_some() {
        let _ = tokio::time::timeout(stub::LEASE * 3, stub::client(|_| None).ready()).await;
        return;
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let said = String::from_utf8(again.arg(NAME).env(NAME, "").output().unwrap().stderr).unwrap();
    assert!(said.lines().count() == 1 && said.contains("for another 10.0 s"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_loss_says_for_how_long_the_lock_was_held() {
    let (lines, store) = (Lines::default(), MemoryStore::new());
    let _listening = tracing::subscriber::set_default(lines.clone());
    let _guard = Locks::new(store.clone()).lock("report").await.unwrap();
    sleep(Duration::from_secs(11)).await;
    store.expire("report");
    sleep(Duration::from_secs(1)).await;
    assert_eq!(lines.starting("held_for"), ["held_for 11s"]);

    // The store is away until just after this lock has expired.
    let _guard = Locks::new(store.clone()).lock("report").await.unwrap();
    store.set_down(true);
    sleep(Duration::from_secs(11)).await;
    let logged = lines.starting("held_for");
    assert!(logged[1].starts_with("held_for 9"), "{logged:?}");
}

#[cfg(feature = "metrics")]
mod recorded {
    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    use super::*;

    struct Metric(Lines, Key);

    impl Metric {
        fn add(&self, value: f64) {
            let labels: String =
                self.1.labels().map(|label| format!(" {}", label.value())).collect();
            self.0.add(format!("{}{labels} {value:.0}", self.1.name()));
        }
    }

    impl metrics::CounterFn for Metric {
        fn increment(&self, value: u64) {
            self.add(value as f64);
        }

        fn absolute(&self, _: u64) {}
    }

    impl metrics::GaugeFn for Metric {
        fn increment(&self, value: f64) {
            self.add(value);
        }

        fn decrement(&self, value: f64) {
            self.add(-value);
        }

        fn set(&self, _: f64) {}
    }

    impl metrics::HistogramFn for Metric {
        fn record(&self, value: f64) {
            self.add(value);
        }
    }

    impl metrics::Recorder for Lines {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            Counter::from_arc(Arc::new(Metric(self.clone(), key.clone())))
        }

        fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::from_arc(Arc::new(Metric(self.clone(), key.clone())))
        }

        fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::from_arc(Arc::new(Metric(self.clone(), key.clone())))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn metrics_count_waits_holds_and_losses_without_lock_names() {
        let lines = Lines::default();
        // `tracing` remembers a call site that it first meets on a thread with no subscriber.
        let _listening = tracing::subscriber::set_default(Lines::default());
        let _recording = metrics::set_default_local_recorder(&lines);
        takeover_and_outage().await;
        let values = |name: &str| -> Vec<String> {
            lines.starting(name).iter().map(|line| line[name.len() + 1..].to_owned()).collect()
        };
        assert_eq!(values("fencelock_waiting"), ["1", "-1", "1", "-1"]);
        assert_eq!(values("fencelock_held"), ["1", "-1", "1", "-1"]);
        assert_eq!(values("fencelock_wait_seconds"), ["0", "2"]);
        assert_eq!(values("fencelock_hold_seconds"), ["2", "5"]);
        assert_eq!(values("fencelock_losses_total"), ["revoked 1"]);
        let failures = values("fencelock_renewal_failures_total");
        assert!(!failures.is_empty() && failures.iter().all(|value| value == "1"), "{failures:?}");
    }
}
