//! What the tests share.

// Which parts are used depends on the features and the test binary.
#![allow(dead_code, unused_imports)]

mod corpus;
mod namespaces;
mod process;
mod reference;
#[cfg(feature = "cuda")]
pub mod stand_in;

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};

pub use self::corpus::{Corpus, epoch, ids, noise, wav};
pub use self::namespaces::Hosts;
pub use self::process::{Job, Outcome, example, launch, rankwise, rankwise_on};
pub use self::reference::python;

pub fn temporary() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

/// Goes past the harness's capture, so that it shows in a run that passes.
pub fn say_skipped(what: &str) {
    let line = format!("SKIPPED in {}: {what}\n", std::thread::current().name().unwrap());
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

pub fn in_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_fails<T: Debug, E: Display>(result: Result<T, E>, parts: &[&str]) {
    match result {
        Ok(value) => panic!("expected an error with {parts:?}, found {value:?}"),
        Err(error) => assert_contains(&error.to_string(), parts),
    }
}

/// Every file under `folder`, by its relative path, in order.
pub fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match entry.path().is_dir() {
            true => found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes))),
            false => found.push((name, std::fs::read(entry.path()).unwrap())),
        }
    }
    found.sort();
    found
}
