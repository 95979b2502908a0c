//! Small files that claim to be huge are refused, in a process with little memory and little time.

use std::fs;
use std::io::Read;
use std::path::Path;

use rankwise::Group;
use rankwise::cache::CachedBatchLoader;

use crate::manifests::gzip;
use crate::support::{Corpus, Job, assert_fails, in_tests, wav};

/// A zip whose entries are stored as they are. One may claim to unpack to another length.
fn zip(entries: &[(&str, &[u8])], claimed: Option<u32>) -> Vec<u8> {
    let (mut archive, mut directory) = (Vec::new(), Vec::new());
    for (name, content) in entries {
        let (len, offset, name_len) = (content.len() as u32, archive.len() as u32, name.len() as u32);
        let sizes = [crc32fast::hash(content), len, claimed.unwrap_or(len), name_len].map(u32::to_le_bytes).concat();
        archive.extend([b"PK\x03\x04", &[0; 10][..], &sizes, name.as_bytes(), content].concat());
        directory
            .extend([b"PK\x01\x02", &[0; 12][..], &sizes, &[0; 10], &offset.to_le_bytes(), name.as_bytes()].concat());
    }
    let end = [0, entries.len() as u32 * 0x1_0001, directory.len() as u32, archive.len() as u32].map(u32::to_le_bytes);
    [&archive[..], &directory, b"PK\x05\x06", &end.concat(), &[0; 2]].concat()
}

/// A 1-tuple with a vector of `len` floats, all at one place of a storage of one.
fn repeated(len: u32) -> Vec<u8> {
    let start =
        b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x01tQK\0J";
    zip(
        &[("a/data.pkl", &[start, &len.to_le_bytes()[..], b"\x85K\0\x85\x89}tR\x85."].concat()), ("a/data/0", &[0; 4])],
        None,
    )
}

fn refuse_saved_files(folder: &Path) {
    let load = |archive: Vec<u8>| {
        fs::write(folder.join("file.pt"), archive).map(|()| rankwise::load(folder.join("file.pt"))).unwrap()
    };
    let pickled = |pickle: &[u8]| load(zip(&[("a/data.pkl", pickle)], None));
    assert_fails(pickled(&[&b"N"[..], &[0x85; 1_000_000], b"."].concat()), &["nest deeper than 100"]);
    assert_fails(pickled(b"]q\0h\0a."), &["contain themselves"]);
    assert_fails(
        pickled(&[&b"N"[..], &b"q\0h\0\x86".repeat(60), b"."].concat()),
        &["repeats its values beyond the limit"],
    );
    assert_fails(pickled(b"Nr\xff\xff\xff\xff."), &["memo slot"]);
    assert_fails(pickled(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f."), &["the pickle, at byte 0"]);
    assert_fails(load(zip(&[("a/data.pkl", b"N.")], Some(4_000_000_000))), &["expand beyond the limit"]);
    assert_eq!(load(repeated(1000)).unwrap().as_slice().unwrap()[0].as_tensor().unwrap().shape(), [1000]);
    assert_fails(load(repeated(2_000_000_000)), &["far larger than the file"]);

    // Each item alone would pass.
    let (names, item): (Vec<_>, _) = ((0..100).map(|name| name.to_string()).collect(), repeated(50_000_000));
    fs::create_dir(folder.join("00001")).unwrap();
    fs::write(
        folder.join("00001/000000.zip"),
        zip(&names.iter().map(|name| (&name[..], &item[..])).collect::<Vec<_>>(), None),
    )
    .unwrap();
    let mut loader = CachedBatchLoader::new(folder, &Group::solo().unwrap(), &Default::default()).unwrap();
    loader.start_epoch(1).unwrap();
    assert_fails(loader.iter().unwrap().next().unwrap(), &["000000.zip", "far larger than the file"]);
}

fn refuse_manifests_and_clips(corpus: &Corpus) {
    let keys = "fixed_batch_size: 1; on_bad_row: fail; num_threads: 1; max_seconds_per_input_audio: null";
    let mut flac = fs::read(in_tests("stored/clips/a.flac")).unwrap();
    flac[22..26].copy_from_slice(&[0x7f; 4]);
    corpus.write("flac", flac);
    // An hour at 1 kHz, which a recipe at 96 kHz would make 1.4 GB of.
    corpus.write("slow", wav(1000, 1, &vec![0; 3_600_000]));
    for (clip, rate) in [("flac", 16_000), ("slow", 96_000)] {
        corpus.list_clips([clip]);
        assert_fails(
            corpus.batches(&format!("{keys}; audio: {{audio_root_dir: ., sample_rate: {rate}}}")),
            &["more than 268435456 samples"],
        );
    }

    let endless = |byte| gzip(std::io::repeat(byte).take(1 << 20)).repeat(4000);
    for (manifest, cause) in [
        (format!("{}\n{}", Corpus::HEADER, "x".repeat(17 << 20)).into(), "over 16 MiB"),
        (format!("{}\n\"{}", Corpus::HEADER.replace('\t', ","), "x\n".repeat(9 << 20)).into(), "over 16 MiB"),
        (endless(b'x'), "over 16 MiB"),
        (endless(b'\n'), "expands beyond the limit"),
    ] {
        corpus.write("a.tsv", manifest);
        assert_fails(corpus.loader(keys), &["a.tsv", cause]);
    }

    let doubling: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    corpus.write("recipe.yaml", format!("a0: &a0 [x]\n{doubling}"));
    assert_fails(rankwise::speech::Recipe::load(corpus.path("recipe.yaml"), "train_data"), &["recipe.yaml"]);
}

#[test]
fn past_a_limit_the_refusal_is_quick_and_small() {
    let job = Job::new(|_| {
        let corpus = Corpus::empty();
        refuse_saved_files(corpus.folder());
        refuse_manifests_and_clips(&corpus);
        Ok(())
    });
    job.run_after("ulimit -d 500000 && ulimit -t 30", crate::support::temporary().path()).succeeded();
}
