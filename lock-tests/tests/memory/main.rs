//! The suite against the in-memory store, and against backends that are broken on purpose.

mod broken;

mod plain {
    lock_tests::conformance!(lock_tests::Memory::default());
}
