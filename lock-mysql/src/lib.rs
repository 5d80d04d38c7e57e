//! The MySQL backend of fencelock.
