//! Finds the manual's pages, so that a new page needs no entry in any list.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const FENCE: &str = "```";

fn main() -> Result<(), Box<dyn Error>> {
    // `scripts/test upgrade` sets this, to test the last release's pages against the current code.
    println!("cargo::rerun-if-env-changed=FENCELOCK_MANUAL_ROOT");
    let root = env::var("FENCELOCK_MANUAL_ROOT").unwrap_or_else(|_| "..".into());
    println!("cargo::rerun-if-changed={root}/README.md\ncargo::rerun-if-changed={root}/docs");
    let mut paths = vec![PathBuf::from(format!("{root}/README.md"))];
    for entry in fs::read_dir(format!("{root}/docs"))? {
        paths.push(entry?.path());
    }
    let mut modules = String::new();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|kind| kind == "md")) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        let page: String = fs::read_to_string(path)?.split_inclusive(FENCE).map(complete).collect();
        modules += &format!("#[doc = {page:?}] mod {name} {{}}\n");
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("pages.rs"), modules)?)
}

/// Makes a fragment the body of an async function that has `locks`, on a store in memory.
///
/// Markdown would show the lines that rustdoc hides, so the pages do without them.
fn complete(block: &str) -> String {
    match block.strip_suffix(FENCE).and_then(|block| block.split_once('\n')) {
        Some((tag @ ("rust" | "rust,no_run"), code))
            if !code.contains("fn main") && !code.lines().any(|line| line.starts_with("# ")) =>
        {
            format!("{tag}\nfencelock::doctest(async |locks| {{\n{code}Ok(()) }});\n{FENCE}")
        }
        _ => block.to_owned(),
    }
}
