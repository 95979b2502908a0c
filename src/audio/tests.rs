use std::path::Path;

use super::clip::nearest;
use super::{AudioReader, Clip, Downmix, Window};
use crate::error::Result;

const STORED: [&str; 6] = ["pcm.wav", "a.sph", "a.flac", "a.ogg", "a.opus", "a.mp3"];

fn stored(name: &str) -> Clip {
    Clip::whole(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/clips").join(name))
}

fn within(clip: &Clip, start: f64, seconds: Option<f64>) -> Clip {
    Clip { window: Some(Window { start, seconds }), ..clip.clone() }
}

fn read(clip: &Clip, rate: u32, downmix: Downmix) -> Result<Vec<f32>> {
    AudioReader::default().read(clip, rate, downmix, 60.0).map(Vec::from)
}

/// Floats at 16 kHz, as `sample` gives them for each frame and channel.
fn wav(folder: &Path, channels: u32, frames: u32, sample: impl Fn(u32, u32) -> f32) -> Clip {
    let format = [16, 3 | channels << 16, 16_000, 0, (4 * channels) | 32 << 16].map(u32::to_le_bytes).concat();
    let mut bytes = [b"RIFF\0\0\0\0WAVEfmt ", &format[..], b"data", &(4 * channels * frames).to_le_bytes()].concat();
    bytes.extend((0..frames * channels).flat_map(|place| sample(place / channels, place % channels).to_le_bytes()));
    let path = folder.join(format!("{channels}-{frames}.wav"));
    std::fs::write(&path, bytes).unwrap();
    Clip::whole(path)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, part: &str) {
    let message = outcome.err().unwrap().to_string();
    assert!(message.contains(part) && message.contains(".wav"), "{message}");
}

#[test]
fn seconds_become_samples_as_in_lhotse() {
    let samples = [0.0, 0.499_999_99, 0.499_999_999, 0.5, 2.5, 0.175 * 22_050.0, 0.35 * 22_050.0, 57_600_000.5];
    assert_eq!(samples.map(nearest), [0, 0, 1, 1, 3, 3859, 7718, 57_600_001]);
}

#[test]
fn a_window_is_that_part_of_the_whole_in_every_format_and_at_any_rate() {
    for (name, rate) in STORED.iter().flat_map(|name| [8_000, 16_000, 22_050, 48_000].map(|rate| (name, rate))) {
        let (clip, seconds) = (stored(name), |samples: usize| samples as f64 / f64::from(rate));
        let whole = read(&clip, rate, Downmix::Mean).unwrap();
        let total = whole.len();
        for (start, len) in [(0, total), (0, 1), (1, total / 2), (total / 3, 77), (total - 9, 20), (total, 0)] {
            for len in [Some(len), None] {
                let part = within(&clip, seconds(start), len.map(seconds));
                let expected = &whole[start..len.map_or(total, |len| total.min(start + len))];
                assert!(read(&part, rate, Downmix::Mean).unwrap() == expected, "{name} at {rate}: {start}, {len:?}");
                assert_eq!(AudioReader::default().measure(&part, rate).unwrap(), expected.len() as u64);
                assert_eq!(part.window_len(rate), len.map(|len| len as u64));
            }
        }
    }
}

#[test]
fn a_window_may_end_half_a_second_late_and_no_more() {
    let folder = tempfile::tempdir().unwrap();
    let clip = wav(folder.path(), 1, 16_000, |frame, _| frame as f32);
    assert_eq!(read(&within(&clip, 0.75, Some(0.75)), 16_000, Downmix::Mean).unwrap().len(), 4000);
    for (start, seconds, cause) in [
        (0.75, Some(0.751), "ends at 1.501 s, and the recording at 1.000 s"),
        (1.1, None, "starts at 1.100 s"),
        (-1.0, None, "a start of -1 s"),
        (0.0, Some(f64::NAN), "a duration of NaN s"),
        (1e300, None, "a start of"),
    ] {
        assert_refused(read(&within(&clip, start, seconds), 16_000, Downmix::Mean), cause);
        assert_refused(AudioReader::default().measure(&within(&clip, start, seconds), 16_000), cause);
    }
}

#[test]
fn the_limit_is_on_what_is_given_and_not_on_the_recording() {
    let folder = tempfile::tempdir().unwrap();
    let (clip, mut reader) = (wav(folder.path(), 1, 16_000, |_, _| 0.0), AudioReader::default());
    assert_eq!(reader.read(&within(&clip, 0.5, None), 8_000, Downmix::Stereo, 0.5).unwrap().len(), 8000);
    assert_eq!(reader.read(&Clip { speed: 2.0, ..clip.clone() }, 8_000, Downmix::Mean, 0.5).unwrap().len(), 4000);
    for clip in [within(&clip, 0.499, None), within(&clip, 0.0, Some(0.501)), clip] {
        assert_refused(reader.read(&clip, 8_000, Downmix::Mean, 0.5), "longer than the 0.50 s");
    }
}

#[test]
fn the_downmix_is_of_the_chosen_channels() {
    let folder = tempfile::tempdir().unwrap();
    let [mono, three] = [1, 3].map(|channels| wav(folder.path(), channels, 2, |n, channel| (n + 10 * channel) as f32));
    for (clip, channels, downmix, expected) in [
        (&three, &[][..], Downmix::Mean, &[10.0, 11.0][..]),
        (&three, &[], Downmix::Stereo, &[0.0, 1.0, 10.0, 11.0]),
        (&three, &[2], Downmix::Mean, &[20.0, 21.0]),
        (&three, &[2], Downmix::Stereo, &[20.0, 21.0, 20.0, 21.0]),
        (&three, &[2, 1], Downmix::Mean, &[15.0, 16.0]),
        (&three, &[2, 1], Downmix::First, &[20.0, 21.0]),
        (&three, &[2, 0, 1], Downmix::Stereo, &[20.0, 21.0, 0.0, 1.0]),
        (&mono, &[], Downmix::Stereo, &[0.0, 1.0, 0.0, 1.0]),
        (&mono, &[0], Downmix::Mean, &[0.0, 1.0]),
    ] {
        let clip = Clip { channels: channels.into(), ..clip.clone() };
        assert_eq!(read(&clip, 16_000, downmix).unwrap(), expected);
        assert_eq!(read(&within(&clip, 0.0, None), 16_000, downmix).unwrap(), expected);
    }
    for (clip, channels, cause) in [(three, vec![0, 3], "no channel 3; it has 3"), (mono, vec![1], "no channel 1")] {
        assert_refused(read(&Clip { channels, ..clip }, 16_000, Downmix::First), cause);
    }
}

#[test]
fn each_side_of_stereo_is_resampled_as_if_alone() {
    let folder = tempfile::tempdir().unwrap();
    let clip = wav(folder.path(), 2, 8000, |frame, channel| ((frame * (1 + channel)) as f32 / 9.0).sin());
    for clip in [within(&clip, 0.2, Some(0.1)), clip] {
        let side = |channel| read(&Clip { channels: vec![channel], ..clip.clone() }, 22_050, Downmix::Mean).unwrap();
        assert!(read(&clip, 22_050, Downmix::Stereo).unwrap() == [side(0), side(1)].concat());
    }
}

#[test]
fn a_window_counts_time_after_the_change_of_speed() {
    let folder = tempfile::tempdir().unwrap();
    let tone = |frame: f64| (frame / 7.0).sin() as f32;
    let clip = Clip { gain: 0.5, ..wav(folder.path(), 1, 32_000, |frame, _| tone(frame.into())) };
    // The lengths and the first samples are Lhotse's. 16,005 x 1.1 is a half, which goes down.
    for (speed, whole_len, first) in [(1.1, 29_091, 17_605.0), (0.9, 35_556, 14_405.0), (1.0, 32_000, 16_005.0)] {
        let clip = Clip { speed, ..clip.clone() };
        assert_eq!(read(&clip, 16_000, Downmix::Mean).unwrap().len(), whole_len);
        assert_eq!(AudioReader::default().measure(&clip, 16_000).unwrap(), whole_len as u64);
        let part = read(&within(&clip, 16_005.0 / 16_000.0, Some(0.5)), 16_000, Downmix::Mean).unwrap();
        assert_eq!(part.len(), 8000);
        let errors = (500..7500).map(|place| (part[place] - 0.5 * tone(first + place as f64 * speed)).abs());
        let worst = errors.fold(0.0, f32::max);
        assert!(worst < 1e-3, "{speed}: {worst}");
    }
    for speed in [0.0, -1.0, f64::NAN, 1e9] {
        assert_refused(read(&Clip { speed, ..clip.clone() }, 16_000, Downmix::Mean), "at a speed of");
    }
    assert_refused(read(&Clip { gain: f32::INFINITY, ..clip }, 16_000, Downmix::Mean), "a gain of inf");
}
