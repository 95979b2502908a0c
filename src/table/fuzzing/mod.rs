//! The fuzz targets of the kinds of corpus.

pub(crate) mod folders;
pub(crate) mod shards;
pub(crate) mod text;

use std::path::Path;

use super::corpus::Corpus;
use super::opened::Opening;
use super::shard::Shard;
use crate::error::PANICKED;
use crate::progress::Progress;

/// Opens the corpus and parses every row, but opens no audio. An empty `format` is none.
pub(crate) fn read_through(path: &Path, format: &str, scratch: &Path) {
    let corpus = if format.is_empty() { Corpus::new(path) } else { Corpus::new(path).format(format) };
    corpus.shards().iter().flatten().for_each(|shard| read_shard(shard, scratch));
}

fn read_shard(shard: &Shard, scratch: &Path) {
    let cells = ["text", "id", "offset", "channel", "a.0.b"].map(String::from).into();
    let opening = Opening {
        index_dir: scratch.join(".made"),
        portable_index: None,
        cells,
        sample_rate: 16_000,
        progress: Progress::default(),
    };
    match shard.open(&opening) {
        Err(error) => assert!(!error.to_string().contains(PANICKED), "{error}"),
        Ok(table) => {
            for chunk in (0..table.chunks()).filter_map(|number| table.read_chunk(number).ok()) {
                for (_, line) in chunk.lines().filter(|&(offset, line)| table.is_row(offset, line)) {
                    drop((table.row(line), table.refuse_other_header(0, 1, line)));
                }
            }
        }
    }
    // Two inputs can have one length and one time.
    let _ = std::fs::remove_dir_all(opening.index_dir);
}
