//! The manual, with a module for each page, so that its snippets are doc tests.
#![cfg(doctest)]

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
