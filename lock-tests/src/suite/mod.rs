//! The conformance suite.

mod case;
pub mod cases;
mod link;

use std::sync::{PoisonError, RwLock};

pub use self::case::{Case, Client, LEASE, outcome, until};
pub use self::link::{Line, Link};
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
    // A case that loads the store runs alone, or it would decide the timing of the others.
    static LOAD: RwLock<()> = RwLock::new(());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let harness = runtime.block_on(harness);
    let _turn = match name.starts_with("load_") {
        true => (Some(LOAD.write().unwrap_or_else(PoisonError::into_inner)), None),
        false => (None, Some(LOAD.read().unwrap_or_else(PoisonError::into_inner))),
    };
    runtime.block_on(Case::run(harness, case));
}
