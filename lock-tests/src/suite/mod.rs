//! The conformance suite.

mod case;
pub mod cases;
mod client;
mod link;
mod wait;

use tokio::sync::RwLock;

pub use self::case::{Case, LEASE};
pub use self::wait::PATIENCE;
use crate::Harness;

/// Makes every case of the suite a named test, given an expression for a [`Harness`].
///
/// The expression is evaluated in each test, and may `.await`.
///
/// ```no_run
/// mod memory {
///     lock_tests::conformance!(lock_tests::Memory::default());
/// }
/// ```
#[macro_export]
macro_rules! conformance {
    ($harness:expr) => {
        $crate::each_case!($crate::conformance, @tests $harness;);
    };
    (@tests $harness:expr; $($case:ident)*) => {
        $(
            #[test]
            fn $case() {
                $crate::suite::test(stringify!($case), async { $harness }, $crate::suite::cases::$case);
            }
        )*
    };
}

/// Runs one case on a runtime of its own.
#[doc(hidden)]
pub fn test<H: Harness>(
    name: &str,
    harness: impl Future<Output = H>,
    case: impl AsyncFnOnce(&Case),
) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async {
        let harness = harness.await;
        let _turn = turn(name).await;
        Case::run(harness, case).await;
    });
}

/// Waits for a case's turn. A `load_` case runs alone, or it would decide the timing of the others.
#[doc(hidden)]
pub async fn turn(case: &str) -> impl Sized + use<> {
    static MACHINE: RwLock<()> = RwLock::const_new(());
    match case.starts_with("load_") {
        true => (Some(MACHINE.write().await), None),
        false => (None, Some(MACHINE.read().await)),
    }
}
