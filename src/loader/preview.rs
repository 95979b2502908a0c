//! An epoch's first rows as files that a person can hear and see.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use super::dataset::Dataset;
use super::item::Loaded;
use super::load::Sound;
use super::rows::Scratch;
use crate::audio::wav_file;
use crate::error::{Error, IoContext, Result};
use crate::io::{atomic, refuse_url};
use crate::output::Frames;
use crate::plan::Pick;
use crate::table::{Cell, Row};

const ROWS: usize = 8;
/// A corpus whose audio is all missing is not gone through to its end.
const MOST_TRIED: usize = 100;
const LONGEST_NAME: usize = 48;

/// Returns the files that it wrote.
pub(super) fn save(dataset: &Dataset, batch_ranks: usize, folder: &Path) -> Result<Vec<PathBuf>> {
    refuse_url(folder)?;
    std::fs::create_dir_all(folder).at("create", folder)?;
    // One from each step where there are enough, since a step's rows may all be of one length.
    let each = ROWS.div_ceil(dataset.schedule.count(1, batch_ranks)?.max(1) as usize);
    let picks = dataset.schedule.steps(1, batch_ranks, 0)?.flat_map(|step| step.picks(0..each.min(step.len())));
    let (mut written, mut rows, mut scratch, mut failure) = (Vec::new(), 0, Scratch::default(), None);
    for pick in picks.take(MOST_TRIED) {
        let mut files = Vec::new();
        let mut show = |row: &Row, sound: &Sound| {
            files = vec![("wav".into(), wav(dataset, sound)), ("txt".into(), text(dataset, &pick, row, sound).into())];
        };
        let item = match dataset.masked(dataset.load_and_show(&pick, None, &mut scratch, &mut show)?, &pick)? {
            Loaded::Item(item) => item,
            Loaded::Failed { cause, .. } => {
                failure.get_or_insert(dataset.blame(pick.row, cause));
                continue;
            }
        };
        for ((name, maker), value) in dataset.job.outputs.iter().zip(&item.values) {
            if let Some(layout) = maker.features() {
                files.push((format!("{}.png", file_name(name)), picture(&layout.frames(value)?)?));
            }
        }
        for (end, bytes) in files {
            let path = folder.join(format!("{rows}-{}.{end}", file_name(&item.id)));
            atomic::write(&path, &bytes)?;
            written.push(path);
        }
        rows += 1;
        if rows == ROWS {
            break;
        }
    }
    failure.filter(|_| rows == 0).map_or(Ok(written), Err)
}

fn file_name(text: &str) -> String {
    let plain = |letter: char| if letter.is_alphanumeric() || letter == '-' { letter } else { '_' };
    text.chars().skip(text.chars().count().saturating_sub(LONGEST_NAME)).map(plain).collect()
}

fn wav(dataset: &Dataset, sound: &Sound) -> Vec<u8> {
    let (channels, samples) = (dataset.job.channels(), &sound.samples);
    let len = samples.len() / channels;
    let interleaved: Vec<f32> = (0..samples.len()).map(|at| samples[at % channels * len + at / channels]).collect();
    wav_file(&interleaved, channels as u16, dataset.job.sample_rate)
}

/// The row's place, the cells that outputs read, and what was drawn for it.
fn text(dataset: &Dataset, pick: &Pick, row: &Row, sound: &Sound) -> String {
    let mut text = format!("row: {}\n", dataset.place_of(pick.row));
    let mut line = |name: &str, value: &dyn std::fmt::Display| _ = writeln!(text, "{name}: {value}");
    if let Ok(clip) = &row.clip {
        line("audio", &crate::secrets::hidden_path(&clip.path).display());
    }
    for (name, cell) in dataset.job.cell_names.iter().zip(&row.cells) {
        match cell {
            Cell::Missing => {}
            Cell::Text(cell) => line(name, cell),
            Cell::Json(cell) => line(name, cell),
        }
    }
    line("offset", &sound.offset);
    line("speed", &pick.speed);
    if let Some(((chosen, snr_db), noise)) = sound.noise.zip(dataset.noise.as_ref()) {
        line("noise", &noise.dataset().place_of(chosen));
        line("snr_db", &format_args!("{snr_db:.2}"));
    }
    if let Some(gain_db) = sound.gain_db {
        line("gain_db", &format_args!("{gain_db:.2}"));
    }
    text
}

/// Time runs to the right and the bins upwards, from black for the least value to white for the greatest.
fn picture(features: &Frames) -> Result<Vec<u8>> {
    let (values, bins) = (&features.values, features.bins);
    let [least, most] = [f32::min, f32::max].map(|end| values.iter().copied().fold(f32::NAN, end));
    let shade = |value: &f32| ((value - least) / (most - least) * 255.0).round() as u8;
    let pixels: Vec<u8> = (0..bins).rev().flat_map(|bin| values[bin..].iter().step_by(bins).map(shade)).collect();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, features.len() as u32, bins as u32);
    encoder.set_color(png::ColorType::Grayscale);
    encoder.set_filter(png::Filter::NoFilter);
    let mut writer = encoder.write_header().map_err(Error::other)?;
    writer.write_image_data(&pixels).and_then(|()| writer.finish()).map_err(Error::other)?;
    Ok(file)
}
