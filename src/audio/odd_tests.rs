//! The rarer formats, and files as they are found. `tests/reference/odd_files.py` made the stored ones.

use std::path::Path;

use symphonia::core::checksum::{Crc8Ccitt, Crc16Ansi, Crc32};
use symphonia::core::io::Monitor;

use super::{AudioReader, Clip, Downmix, Window, wav_file};
use crate::error::Result;

const RATE: u32 = 16_000;

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/codecs").join(name)).unwrap()
}

fn sweep(place: usize) -> f32 {
    let time = place as f64 / f64::from(RATE);
    ((std::f64::consts::TAU * (200.0 + 900.0 * time) * time).sin() / 2.0) as f32
}

struct File(tempfile::NamedTempFile);

impl File {
    fn of(bytes: impl AsRef<[u8]>) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Self(file)
    }

    fn clip(&self) -> Clip {
        Clip::whole(self.0.path().into())
    }

    fn read(&self) -> Result<Vec<f32>> {
        read(&self.clip())
    }

    fn part(&self, start: usize, len: Option<usize>) -> Result<Vec<f32>> {
        let seconds = |samples| samples as f64 / f64::from(RATE);
        read(&Clip { window: Some(Window { start: seconds(start), seconds: len.map(seconds) }), ..self.clip() })
    }

    /// With whether the first release could not.
    fn measure(&self) -> (usize, bool) {
        let mut reader = AudioReader::default();
        (reader.measure(&self.clip(), RATE).unwrap() as usize, reader.is_new())
    }

    /// The samples, which its measure and its windows have to agree with.
    #[track_caller]
    fn whole(&self, name: &str, is_new: bool) -> Vec<f32> {
        let whole = self.read().expect(name);
        let total = whole.len();
        assert_eq!(self.measure(), (total, is_new), "{name}");
        for (start, len) in [(0, Some(9)), (total / 3, Some(total / 2)), (total - 200, None), (total, None)] {
            let (part, expected) =
                (self.part(start, len).expect(name), &whole[start..start + len.unwrap_or(total - start)]);
            assert_eq!(part.len(), expected.len(), "{name} from {start}");
            let worst = part.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            // Opus takes long to settle on a pure tone, and AAC makes up its noise anew.
            let has = |words: [&str; 2]| words.iter().any(|word| name.contains(word));
            let most = if has(["opus", "webm"]) {
                0.05
            } else if has(["m4a", "mp4"]) {
                0.005
            } else {
                1e-6
            };
            assert!(worst < most, "{name} from {start}: {worst}");
        }
        whole
    }
}

fn read(clip: &Clip) -> Result<Vec<f32>> {
    AudioReader::default().read(clip, RATE, Downmix::First, 60.0).map(Vec::from)
}

#[track_caller]
fn assert_refused(outcome: Result<Vec<f32>>, cause: &str) {
    let message = outcome.map(|samples| samples.len()).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message}");
}

/// Each file's samples of the sweep, those that it has before and after them, and the least signal-to-noise ratio in dB.
const FORMATS: [(&str, usize, usize, usize, f32); 26] = [
    ("s16.aiff", 800, 0, 0, 80.0),
    ("s24.aiff", 800, 0, 0, 40.0),
    ("little.aiff", 800, 0, 0, 80.0),
    ("f32.aiff", 800, 0, 0, 100.0),
    ("piped.aiff", 800, 0, 0, 80.0),
    ("s16.au", 800, 0, 0, 80.0),
    ("piped.au", 800, 0, 0, 100.0),
    ("s16.w64", 800, 0, 0, 80.0),
    ("piped.w64", 800, 0, 0, 100.0),
    ("ima.wav", 4800, 0, 1017, 20.0),
    ("ms.wav", 4800, 0, 2036, 20.0),
    ("mp3.wav", 8000, 1105, 1152, 20.0),
    ("layer2.mp2", 8000, 481, 1152, 20.0),
    ("flac.oga", 4800, 0, 0, 80.0),
    ("alac.m4a", 9600, 0, 0, 80.0),
    ("aac.m4a", 19_200, 0, 0, 20.0),
    ("stereo.m4a", 6400, 0, 0, 20.0),
    ("piped.m4a", 19_200, 0, 1024, 20.0),
    ("opus.mp4", 19_200, 0, 0, 20.0),
    ("video.mp4", 8000, 0, 0, 20.0),
    ("opus.webm", 19_200, 0, 320, 20.0),
    ("piped.webm", 19_200, 0, 320, 20.0),
    ("narrow.webm", 19_200, 0, 320, 20.0),
    ("narrow.mp4", 19_200, 0, 0, 20.0),
    ("flac.mka", 4800, 0, 0, 80.0),
    ("six.opus", 4800, 0, 0, 20.0),
];

#[test]
fn each_format_gives_the_sweep_in_its_place() {
    for (name, len, before, most_after, least_ratio) in FORMATS {
        let found = File::of(stored(name)).whole(name, true);
        // The last few may be lost to a delay that the file does not state.
        let (found, len) = (&found[before..], if before > 0 { len - 500 } else { len });
        assert!((len..=len + most_after).contains(&found.len()), "{name}: {}", found.len());
        let noise = (50..len - 50).map(|place| (found[place] - sweep(place)).powi(2)).sum::<f32>() / len as f32;
        let ratio = 10.0 * (0.125 / noise).log10();
        assert!(ratio > least_ratio, "{name}: {ratio} dB");
    }
}

#[test]
fn a_cut_file_is_refused_unless_nothing_in_it_can_tell() {
    let states_no_length = |name: &str| name.starts_with("piped");
    for (name, ..) in FORMATS.into_iter().filter(|(name, ..)| !states_no_length(name)) {
        let (bytes, whole) = (stored(name), File::of(stored(name)).read().unwrap());
        for len in (1..30).map(|part| part * bytes.len() / 30 + 1) {
            // An index or a tag at the end holds no audio.
            assert!(File::of(&bytes[..len]).read().map_or(true, |found| found == whole), "{name}, of {len} bytes");
        }
    }
    for name in ["piped.webm", "piped.m4a", "bare.mp3"] {
        let bytes = stored(name);
        assert_refused(File::of(&bytes[..bytes.len() / 2 + 7]).read(), "cut short");
    }
}

#[test]
fn containers_are_read_whole_if_ffmpeg_joined_them_and_refused_if_cat_did() {
    let (single, joined) = (File::of(stored("aac.m4a")).read().unwrap(), File::of(stored("joined.m4a")));
    // Each copy keeps its 20 packets, and the encoder's delay with them.
    let (joined, packets) = (joined.whole("joined.m4a", true), 20 * 1024);
    assert_eq!(joined.len(), 3 * packets);
    assert!((2000..19_000).all(|place| (joined[2 * packets + 1024 + place] - single[place]).abs() < 0.01));
    for name in ["aac.m4a", "stereo.m4a", "opus.webm", "flac.mka"] {
        assert_refused(File::of(stored(name).repeat(2)).read(), "more audio follows");
    }
    // Their readers may stumble before they come to the end.
    assert!(["piped.m4a", "piped.webm"].iter().all(|name| File::of(stored(name).repeat(2)).read().is_err()));
}

#[test]
fn plain_files_that_cat_joined_are_refused_unless_a_cell_names_one_by_its_offset() {
    let tagged = [&wav_file(&[7i16; 400], 1, RATE)[..], b"LIST\x20\0\0\0", &[b'R'; 32]].concat();
    for single in [tagged, stored("s16.aiff"), stored("s16.au"), stored("ima.wav")] {
        let (expected, joined) = (File::of(&single).read().unwrap(), File::of(single.repeat(2)));
        assert_eq!(joined.measure().0, expected.len());
        assert_refused(joined.read(), "more audio follows");
        let first = Clip::from_cell(Path::new(""), &format!("{}:0", joined.0.path().display())).unwrap();
        assert_eq!(read(&first).unwrap(), expected);
    }
}

#[test]
fn audio_is_whole_after_its_video_has_ended_and_in_rf64_from_a_pipe() {
    assert_eq!(File::of(stored("short_video.mp4")).whole("short_video.mp4", true).len(), 19_200);
    assert_eq!(File::of(stored("piped_rf64.wav")).whole("piped_rf64.wav", true).len(), 800);
}

#[test]
fn what_is_not_read_is_named_with_a_command() {
    let mut high_efficiency = stored("aac.m4a");
    // The flag for the high band, where ffmpeg says that there is none.
    let place = memchr::memmem::find(&high_efficiency, &[0x14, 0x08, 0x56, 0xe5, 0x00]).unwrap();
    high_efficiency[place + 4] = 0xa8;
    let shortened = format!("{:1024}", "NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n");
    for (bytes, cause) in [
        (stored("gsm.wav"), "GSM in WAV is not read; convert it with `ffmpeg"),
        (high_efficiency, "HE-AAC"),
        (shortened.into(), "shorten-v2.00\", byte order \"\", is not read; convert it with `sph2pipe"),
    ] {
        assert_refused(File::of(bytes).read(), cause);
    }
}

#[test]
fn a_wav_whose_size_was_never_filled_in_runs_to_its_end() {
    let samples: Vec<i16> = (0..1000).map(|place| (sweep(place) * 32_768.0) as i16).collect();
    let sound = wav_file(&samples, 1, RATE);
    let expected = File::of(&sound).whole("sound", false);
    let with_sizes = |riff: u32, data: u32| {
        File::of([&sound[..4], &riff.to_le_bytes(), &sound[8..40], &data.to_le_bytes(), &sound[44..]].concat())
    };
    for (riff, data) in
        [(2_000_000_036, 2_000_000_000), (0x7fff_0024, 0x7fff_0000), (36, 0), (0, 0), (2044, 2044), (2036, 2036)]
    {
        assert_eq!(with_sizes(riff, data).whole("sizes", true), expected);
    }
    for data in [2002, 2036, 2044, 4000, 1_152_000_000] {
        assert_refused(with_sizes(data + 36, data).read(), "cut short");
    }

    let mut big = sound.clone();
    big[3] = b'X';
    let fields = [4..8, 16..20, 20..22, 22..24, 24..28, 28..32, 32..34, 34..36, 40..44];
    fields.into_iter().chain((44..big.len()).step_by(2).map(|at| at..at + 2)).for_each(|field| big[field].reverse());
    assert_eq!(File::of(big).whole("big-endian", true), expected);

    let in_four_bytes = |shift: u32| {
        let mut bytes =
            wav_file(&samples.iter().map(|&sample| i32::from(sample) << shift).collect::<Vec<_>>(), 1, RATE);
        bytes[34] = 24;
        File::of(bytes)
    };
    assert_eq!(in_four_bytes(8).whole("24 bits in 32", true), expected);
    assert_refused(in_four_bytes(16).read(), "fills all four bytes");
    assert_refused(in_four_bytes(16).part(0, Some(1)), "fills all four bytes");
    assert_refused(in_four_bytes(10).read(), "fills all four bytes");

    let mut unclosed = stored("s16.au");
    unclosed[8..12].fill(0);
    assert_eq!(File::of(unclosed).whole("unclosed", true), File::of(stored("s16.au")).read().unwrap());

    let header = "NIST_1A\n   1024\nsample_n_bytes -i 2\nchannel_count -i 1\nsample_byte_format -s2 01\nsample_rate -i 16000\nend_head\n";
    assert_eq!(File::of([format!("{header:1024}").as_bytes(), &sound[44..]].concat()).whole("piped", true), expected);
}

#[test]
fn tags_and_padding_in_an_mp3_are_passed_over_and_damage_is_not() {
    let (bare, id3v1, id3v2) = (stored("bare.mp3"), format!("{:128}", "TAG"), b"ID3\x03\0\0\0\0\0\x02\xff\xf3");
    let (id3v1, expected) = (id3v1.as_bytes(), File::of(&bare).whole("bare", false));
    let is_near = |found: &[f32]| found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5);
    let (zeros, lyrics) = (&[0; 700][..], &b"LYRICSBEGININD0000210000021LYRICS200"[..]);
    for (name, parts, copies) in [
        ("zeros before", vec![zeros, &bare], 1),
        ("zeros after", vec![&bare, zeros], 1),
        ("lyrics", vec![&bare, lyrics, id3v1], 1),
        ("part of a frame before", vec![&bare[100..288], &bare], 1),
        ("joined", vec![id3v2, &bare, id3v1, id3v2, zeros, &bare, id3v1], 2),
        ("then stereo", vec![&bare, &stored("bare_stereo.mp3")], 2),
    ] {
        let found = File::of(parts.concat()).whole(name, true);
        assert!(found.len() == copies * expected.len() && is_near(&found), "{name}");
    }
    let found = File::of(&bare[..bare.len() - 20]).whole("some filler short", true);
    assert!(found.len() == expected.len() - 576 && is_near(&found));
    assert_refused(File::of(&bare[..bare.len() - 70]).read(), "cut short");
    assert_refused(File::of([&bare[..288 * 5 + 100], zeros].concat()).read(), "damaged at byte 1728");
    for gap in [zeros, &[7; 100]] {
        assert_refused(File::of([&bare[..288 * 5], gap, &bare[288 * 5..]].concat()).read(), "damaged at byte 1440");
    }
    // An offset that somebody wrote down may be off.
    let (file, len) = (File::of(&bare), Some(bare.len() as u64 - 100));
    assert_refused(read(&Clip { offset: 100, len, ..file.clip() }), "does not start as");
    assert!(read(&Clip { offset: 100, len, is_listed: true, ..file.clip() }).is_ok());
}

/// A stream's frames start after its metadata.
fn frames_of(flac: &[u8]) -> &[u8] {
    &flac[memchr::memmem::find(flac, b"\xff\xf8").unwrap()..]
}

#[test]
fn a_file_that_goes_on_after_its_stated_end_keeps_its_planned_length_and_fails() {
    let [flac, piped, mp3] = ["counted.flac", "piped.flac", "counted.mp3"].map(stored);
    let mut too_low = flac.clone();
    too_low[22..26].copy_from_slice(&2048u32.to_be_bytes());
    for (name, bytes, planned) in [
        ("joined FLAC", [&flac[..], &flac].concat(), 4800),
        ("with a tag between", [&flac[..], format!("{:128}", "TAG").as_bytes(), &flac].concat(), 4800),
        ("a low count", too_low, 2048),
        ("another rate", [&piped, frames_of(&stored("piped_8k.flac"))].concat(), 4096),
        ("joined MP3", [&mp3[..], &mp3].concat(), 8000),
        ("with a bare one", [mp3.clone(), stored("bare.mp3")].concat(), 8000),
    ] {
        let file = File::of(bytes);
        assert_eq!(file.measure(), (planned, false), "{name}");
        assert_refused(file.read(), "more audio follows");
        assert!(file.part(100, None).is_err() && file.part(100, Some(100)).is_ok(), "{name}");
    }
    for bytes in [flac, mp3] {
        assert_eq!(File::of([&bytes[..], &[7; 999]].concat()).whole("junk", false), File::of(bytes).read().unwrap());
    }
}

/// A FLAC stream whose frames each hold one constant: their lengths, numbers and code for the channels.
fn constant_flac(bits: u64, blocks: [u16; 2], frames: &[(u8, u8, u8)]) -> Vec<u8> {
    let channels = if frames[0].2 == 0 { 1 } else { 2 };
    let total: u64 = frames.iter().map(|frame| u64::from(frame.0)).sum();
    let fields = u64::from(RATE) << 44 | (channels - 1) << 41 | (bits - 1) << 36 | total;
    let sizes = blocks.map(u16::to_be_bytes).concat();
    let mut bytes = [&b"fLaC\x80\0\0\x22"[..], &sizes, &[0; 6], &fields.to_be_bytes(), &[0; 16]].concat();
    for &(len, number, layout) in frames {
        let (mut frame, mut crc8, mut crc16) =
            (vec![0xff, 0xf8, 0x65, layout << 4, number, len - 1], Crc8Ccitt::new(0), Crc16Ansi::new(0));
        crc8.process_buf_bytes(&frame);
        frame.push(crc8.crc());
        (0..channels).for_each(|_| frame.extend([0, number].into_iter().chain([0; 4]).take(1 + bits as usize / 8)));
        // A side has one bit more.
        frame.extend((layout >= 8).then_some(0));
        crc16.process_buf_bytes(&frame);
        bytes.extend(frame.into_iter().chain(crc16.crc().to_be_bytes()));
    }
    bytes
}

#[test]
fn flac_of_old_variable_blocks_is_read_and_a_side_of_33_bits_is_not() {
    let file = File::of(constant_flac(16, [20, 240], &[(20, 0, 0), (100, 20, 0), (240, 120, 0)]));
    let expected = [vec![0.0; 20], vec![20.0 / 128.0; 100], vec![120.0 / 128.0; 240]].concat();
    assert_eq!(file.whole("variable", false), expected);

    let wide = |layout| File::of(constant_flac(32, [200, 200], &[(200, 0, 1), (200, 1, layout)]));
    assert_eq!(wide(1).whole("apart", false), [[0.0; 200], [1.0 / 128.0; 200]].concat());
    for layout in 8..=10 {
        assert_eq!(wide(layout).measure(), (400, false));
        assert_refused(wide(layout).read(), "joint stereo of 32 bits");
        assert_refused(wide(layout).part(250, Some(10)), "joint stereo of 32 bits");
    }
}

/// With `change` made to the page at that place from the end, and its checksum mended.
fn with_page(ogg: &[u8], from_the_end: usize, change: impl Fn(&mut [u8])) -> Vec<u8> {
    let edges: Vec<_> = [ogg.len()].into_iter().chain(memchr::memmem::rfind_iter(ogg, b"OggS")).collect();
    let (mut ogg, mut crc) = (ogg.to_vec(), Crc32::new(0));
    let page = &mut ogg[edges[from_the_end + 1]..edges[from_the_end]];
    change(page);
    page[22..26].fill(0);
    crc.process_buf_bytes(page);
    page[22..26].copy_from_slice(&crc.crc().to_le_bytes());
    ogg
}

#[test]
fn ogg_is_read_whole_however_its_ends_are_marked() {
    for name in ["mono.opus", "mono.ogg"] {
        let sound = stored(name);
        let expected = File::of(&sound).whole(name, false);
        assert_eq!(expected.len(), 19_200);
        for (page, flags) in [(0, 0), (1, 4)] {
            assert_eq!(File::of(with_page(&sound, page, |page| page[5] = flags)).read().unwrap(), expected, "{name}");
        }
        File::of(with_page(&sound, 0, |page| page[5] = 0)).whole(name, true);
        let twice = with_page(&sound, 1, |page| page[5] = 4);
        assert_eq!(File::of(&twice).measure().0, 19_200, "{name}");
        let (archive, mut reader) = (File::of([&[7][..], &twice].concat()), AudioReader::default());
        let open_ended = Clip { offset: 1, ..archive.clip() };
        assert!(reader.measure(&open_ended, RATE).unwrap() < 19_200 && !reader.is_new(), "{name}");
        assert_refused(read(&open_ended), "more audio follows");
        let pages = memchr::memmem::find_iter(&sound, b"OggS").count();
        let second = (0..pages).fold(sound.clone(), |ogg, page| with_page(&ogg, page, |page| page[14] ^= 1));
        let chained = File::of([sound, second].concat()).whole(name, true);
        assert_eq!(chained.len(), 2 * expected.len());
        // A resampler sees both streams near the join.
        let is_near = |link: &[f32]| (200..19_000).all(|place| (link[place] - expected[place]).abs() < 1e-5);
        assert!(chained.chunks(expected.len()).all(is_near), "{name}");
    }
}

#[test]
fn vorbis_may_start_before_its_first_position_and_may_not_fall_far_behind_it() {
    let sound = stored("pages.ogg");
    let expected = File::of(&sound).read().unwrap();
    let audio_pages = memchr::memmem::find_iter(&sound, b"OggS").count() - 2;
    let earlier = |pages: usize, by: i64| {
        File::of((0..pages).fold(sound.clone(), |ogg, page| {
            with_page(&ogg, page, |page| {
                let granule = i64::from_le_bytes(page[6..14].try_into().unwrap());
                page[6..14].copy_from_slice(&(granule - by).to_le_bytes());
            })
        }))
    };
    // What comes before position 0 does not count against the planned length.
    let (cut, seconds) = (earlier(audio_pages, 3000), (expected.len() - 3000) as f64 / f64::from(RATE));
    assert_eq!(AudioReader::default().read(&cut.clip(), RATE, Downmix::Mean, seconds).unwrap(), &expected[3000..]);
    assert_eq!(earlier(audio_pages - 1, 256).read().unwrap(), expected[..expected.len() - 256]);
    assert_refused(earlier(audio_pages - 1, 2048).read(), "more audio follows");
}

#[test]
fn opus_is_decoded_at_a_low_rate_only_if_it_was_encoded_from_one() {
    let resampled = |file: &File| {
        let full = AudioReader::default().read(&file.clip(), 48_000, Downmix::First, 9.0).map(Vec::from).unwrap();
        File::of(wav_file(&full, 1, 48_000)).read().unwrap()
    };
    let wide = File::of(stored("mono.opus"));
    assert_eq!(wide.whole("wide.opus", false), resampled(&wide));
    // Its header says 16 kHz, and its tone of 13 kHz must not alias.
    let tones = stored("two_tones.opus");
    let first = memchr::memmem::find_iter(&tones, b"OggS").count() - 1;
    let lying = with_page(&tones, first, |page| page[40..44].copy_from_slice(&RATE.to_le_bytes()));
    for file in [File::of(stored("narrow.opus")), File::of(lying)] {
        let (direct, resampled) = (file.whole("narrow.opus", false), resampled(&file));
        assert!(direct.len() == resampled.len() && direct != resampled);
        // The speech layer's filters shift each tone's phase.
        let energy = |samples: &[f32]| samples.iter().map(|sample| sample * sample).sum::<f32>();
        assert!((energy(&direct) / energy(&resampled) - 1.0).abs() < 0.05);
    }
}
