//! The examples in the rustdoc can be pasted into an application.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// An application depends on `fencelock` alone, and a reader cannot see a hidden import.
#[test]
fn no_example_names_an_inner_crate_or_hides_an_import() {
    let crates = fs::read_dir("..").unwrap().map(|entry| entry.unwrap().path());
    let files = crates
        .filter(|path| !path.ends_with("lock-tests"))
        .flat_map(|path| sources(&path.join("src")));
    let mut example_lines = 0;
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let docs = text
            .lines()
            .map(str::trim)
            .filter_map(|line| line.strip_prefix("///").or(line.strip_prefix("//!")));
        let docs = docs.collect::<Vec<_>>().join("\n");
        for line in docs.split("```").skip(1).step_by(2).flat_map(str::lines).map(str::trim) {
            let mut paths = line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
            let names_inner_crate =
                paths.any(|path| path.starts_with("lock_") && path.contains("::"));
            assert!(!names_inner_crate && !line.starts_with("# use "), "{file:?}: {line}");
            example_lines += 1;
        }
    }
    assert!(example_lines > 100, "the examples were not found");
}
