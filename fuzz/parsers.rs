//! Fuzzes the parser that `PARSER` names, which may write in the folder `SCRATCH`. `launch/fuzz` runs it.
#![no_main]

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

type Parser = (fn(&[u8], &Path), PathBuf);

static CHOSEN: OnceLock<Parser> = OnceLock::new();

fn choose() {
    let [name, corpus, scratch] = ["PARSER", "CORPUS", "SCRATCH"].map(|name| std::env::var(name).expect(name));
    let (_, parse, seeds) = rankwise::fuzzing::TARGETS.into_iter().find(|target| target.0 == name).expect("a parser");
    for (number, seed) in seeds().iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
    }
    // A panic in another crate's decoder is caught, and costs a row. One that is not caught still ends the run.
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| ["/symphonia", "/opus-pure", "/rusty-opus", "/parquet-"].iter().any(|name| place.file().contains(name))) {
            abort(panic);
        }
    }));
    CHOSEN.get_or_init(|| (parse, scratch.into()));
}

libfuzzer_sys::fuzz_target!(init: choose(), |bytes: &[u8]| {
    let (parse, scratch) = CHOSEN.get().unwrap();
    parse(bytes, scratch);
});
