//! The logic and the error of a backend's `fence`.

/// Defines a backend's `FenceError`, and the function `fence_with` that its `fence` calls.
///
/// `$ddl` is the statement that creates the table of fences, and `$is_missing_table` tells from a
/// driver's error that it has not been run. This is a macro because both are part of the error
/// type. The crate must depend on `lock-core`, `sqlx` and `thiserror`.
#[macro_export]
macro_rules! define_fence {
    ($ddl:expr, $is_missing_table:expr) => {
        /// Why [`fence`] did not accept a token. Drop the transaction, which rolls it back.
        #[derive(Debug, thiserror::Error)]
        #[non_exhaustive]
        pub enum FenceError {
            /// The lock has had a later holder.
            #[error("token {token} of lock {name:?} is stale: the database has seen {newest}")]
            Stale {
                /// The lock's name.
                name: String,
                /// The token that was refused.
                token: lock_core::Token,
                /// The greatest token that was accepted.
                newest: lock_core::Token,
            },
            /// The name has this many bytes, which no lock's name has.
            #[error("bad lock name: it has {0} bytes, and must have 1 to {most}", most = lock_core::MAX_NAME)]
            Name(usize),
            /// The table of fences is missing.
            #[error("the table of fences is missing; call create_fence_table at start-up, or run:\n{}", $ddl)]
            NoTable,
            /// The database failed.
            #[error(transparent)]
            Database(sqlx::Error),
        }

        impl From<sqlx::Error> for FenceError {
            fn from(error: sqlx::Error) -> Self {
                if $is_missing_table(&error) { Self::NoTable } else { Self::Database(error) }
            }
        }

        /// Accepts `token` unless the name has a greater one. `raise` must lock the name's row,
        /// raise it to `token`, and give the token that it then has.
        async fn fence_with(
            name: &str,
            token: lock_core::Token,
            raise: impl Future<Output = Result<lock_core::Token, sqlx::Error>>,
        ) -> Result<(), FenceError> {
            if !(1..=lock_core::MAX_NAME).contains(&name.len()) {
                return Err(FenceError::Name(name.len()));
            }
            match raise.await? {
                newest if newest > token => Err(FenceError::Stale { name: name.into(), token, newest }),
                _ => Ok(()),
            }
        }
    };
}
