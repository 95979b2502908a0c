//! Lhotse's cuts: a JSON object a line, each a span of a recording with its supervisions.

use std::path::Path;

use serde_json::{Map, Value};

use super::command;
use super::listing::{Audio, Entry, Listing};
use super::origin::{Flaw, Origin, damaged, is_time, refused};
use super::relative::RootSearch;
use crate::audio::Window;
use crate::error::{Error, Result};

type Object = Map<String, Value>;

const SUPERVISION_KEYS: [&str; 11] = [
    "id",
    "recording_id",
    "start",
    "duration",
    "channel",
    "text",
    "language",
    "speaker",
    "gender",
    "custom",
    "alignment",
];
const SAVE_AUDIO: &str = "write the audio out with Lhotse's `CutSet.save_audios`, and load the cuts that it returns";

/// Lhotse's other manifests too, so that their error can say what to do.
pub(super) fn detects(_: &Path, first_object: Option<&Object>) -> bool {
    first_object.is_some_and(|object| kind(object).is_some() || other_manifest(object).is_some())
}

pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let (path, sample_rate) = (listing.path().to_owned(), listing.sample_rate());
    let mut search = RootSearch::new(listing, &path, "");
    listing.each_line(&path, &mut |listing, number, line| {
        if line.trim().is_empty() {
            return Ok(());
        }
        let cut = match serde_json::from_str::<Object>(line) {
            Ok(cut) => cut,
            Err(_) if number == 1 && line.trim_start().starts_with('[') => {
                return Err(Error::file(
                    &path,
                    "it is one JSON list; have Lhotse save it again under a name that ends in .jsonl.gz",
                ));
            }
            Err(error) => {
                let cause = error.to_string().replace(" at line 1 column ", " at column ");
                return Flaw::Damaged(format!("it is not a JSON object: {cause}")).report(listing, "", &path, number);
            }
        };
        match read_cut(&cut, None, sample_rate) {
            Ok(entry) => search.push(listing, entry),
            Err(flaw) => flaw.report(listing, text(&cut, "id").unwrap_or_default(), &path, number),
        }
    })?;
    search.finish(listing)
}

/// Why no line of this sort can be read, wherever its audio is.
pub(super) fn refusal(cut: &Object) -> Option<String> {
    match kind(cut) {
        Some("MonoCut" | "MultiCut" | "Cut") => None,
        Some(kind) => Some(format!("it is a {kind}, and only MonoCut and MultiCut are read; {SAVE_AUDIO}")),
        None => other_manifest(cut).map(|what| {
            format!(
                "it holds Lhotse's {what}, not cuts; make those with `lhotse cut simple -r RECORDINGS -s SUPERVISIONS \
                 cuts.jsonl.gz`, and to get one row for each utterance, `lhotse cut trim-to-supervisions \
                 --discard-overlapping`"
            )
        }),
    }
}

fn kind(cut: &Object) -> Option<&str> {
    text(cut, "type").filter(|kind| kind.ends_with("Cut"))
}

fn other_manifest(object: &Object) -> Option<&'static str> {
    let has = |keys: &[&str]| keys.iter().all(|key| object.contains_key(*key));
    if has(&["id", "sources", "sampling_rate", "num_samples"]) {
        Some("recordings")
    } else if has(&["num_features", "storage_type"]) {
        Some("features")
    } else {
        let is_plain = object.keys().all(|key| SUPERVISION_KEYS.contains(&key.as_str()));
        (is_plain && has(&SUPERVISION_KEYS[..4])).then_some("supervisions")
    }
}

fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

fn seconds(cut: &Object, key: &str) -> Result<f64, Flaw> {
    let seconds = cut.get(key).and_then(Value::as_f64).filter(is_time);
    seconds.map_or_else(|| damaged(format!("its `{key}` is not a time in seconds")), Ok)
}

/// An absent list is empty.
fn objects<'a>(object: &'a Object, key: &str) -> Result<Vec<&'a Object>, Flaw> {
    let list = match object.get(key).unwrap_or(&Value::Null) {
        Value::Null => Some(Vec::new()),
        list => list.as_array().and_then(|list| list.iter().map(Value::as_object).collect()),
    };
    list.map_or_else(|| damaged(format!("its `{key}` is not a list of objects")), Ok)
}

/// One number, or a list of them.
fn channel_ids(object: &Object, key: &str) -> Result<Vec<u64>, Flaw> {
    let ids: Option<Vec<u64>> = match object.get(key) {
        Some(Value::Array(ids)) if (1..=1024).contains(&ids.len()) => ids.iter().map(Value::as_u64).collect(),
        id => id.and_then(Value::as_u64).map(|id| vec![id]),
    };
    ids.map_or_else(|| damaged(format!("its `{key}` is not a channel's number or a list of them")), Ok)
}

pub(super) fn read_cut(cut: &Object, audio: Option<Audio>, sample_rate: u32) -> Result<Entry, Flaw> {
    refusal(cut).map_or(Ok(()), refused)?;
    let (Some(_), Some(id)) = (kind(cut), text(cut, "id")) else { return damaged("it lacks a cut's `type` or `id`") };
    let (start, duration) = (seconds(cut, "start")?, seconds(cut, "duration")?);
    let recording = cut.get("recording").and_then(Value::as_object);
    let mut entry = match (recording, audio) {
        (Some(recording), audio) => {
            let (source, channels) = source_of(recording, &channel_ids(cut, "channel")?)?;
            let origin = audio.map_or_else(|| origin(source), |audio| Ok(Origin::whole(audio)))?;
            let (speed, gain) = speed_and_gain(recording, sample_rate)?;
            // With no window, a file that is longer than the cut says is noticed.
            let is_whole =
                start == 0.0 && seconds(recording, "duration").is_ok_and(|all| (all - duration).abs() < 1e-6);
            let window = (!is_whole).then_some(Window { start, seconds: Some(duration) });
            let mut entry = origin.entry(id, window, &channels, speed)?;
            entry.gain = gain;
            entry
        }
        (None, Some(audio)) => Entry::new(id.into(), audio),
        (None, None) if cut.contains_key("features") => return refused("it has features but no recording to read"),
        (None, None) => return damaged("it has no recording"),
    };
    entry.duration.get_or_insert(duration);
    entry.cells = cells(cut)?;
    entry.cells.extend(recording.and_then(|recording| Some(("recording_id".into(), recording.get("id")?.clone()))));
    Ok(entry)
}

/// The source that has the channels `wanted`, and their places in its file. Lhotse gives them in the file's order.
fn source_of<'a>(recording: &'a Object, wanted: &[u64]) -> Result<(&'a Object, Vec<u16>), Flaw> {
    let mut found = None;
    for source in objects(recording, "sources")? {
        let ids = channel_ids(source, "channels")?;
        let places: Vec<u16> = (0..).zip(&ids).filter(|(_, id)| wanted.contains(id)).map(|(place, _)| place).collect();
        if !places.is_empty() && found.replace((source, places, ids)).is_some() {
            return refused(format!("its channels are in several files; cut one channel at a time, or {SAVE_AUDIO}"));
        }
    }
    match found {
        Some((source, places, ids)) if wanted.iter().all(|id| ids.contains(id)) => Ok((source, places)),
        _ => damaged(format!("its recording does not have the channels {wanted:?}")),
    }
}

fn origin(source: &Object) -> Result<Origin, Flaw> {
    match (text(source, "type"), text(source, "source")) {
        (Some("file" | "url"), Some(path)) => Origin::file(path),
        (Some("command"), Some(line)) => command::read(line),
        (None | Some("file" | "url" | "command"), _) => damaged("its recording's source lacks a `type` or a `source`"),
        (Some("shar"), _) => {
            refused("its audio is in a Shar set; name the folder that has the `recording.*.tar` files")
        }
        (Some(kind), _) => refused(format!("a source of type {kind:?} is not read; {SAVE_AUDIO}")),
    }
}

/// What a recording's transforms come to.
fn speed_and_gain(recording: &Object, sample_rate: u32) -> Result<(f64, f32), Flaw> {
    let (mut speed, mut gain) = (1.0, 1.0);
    for transform in objects(recording, "transforms")? {
        let Some(name) = text(transform, "name") else { return damaged("a transform has no `name`") };
        let number = |key: &str| {
            let number = transform.get("kwargs").and_then(|arguments| arguments[key].as_f64());
            number.map_or_else(|| damaged(format!("its {name} has no `{key}`")), Ok)
        };
        match name {
            "Speed" => speed *= number("factor")?,
            "Volume" => gain *= number("factor")? as f32,
            // We resample from the file's rate, which comes to the same unless this takes away a band that we keep.
            "Resample" => {
                let (from, to) = (number("source_sampling_rate")?, number("target_sampling_rate")?);
                if to < from.min(sample_rate.into()) {
                    return refused(format!(
                        "its Resample from {from} to {to} Hz takes away sound that a `sample_rate` of {sample_rate} \
                         would keep; set that to {to}, or {SAVE_AUDIO}"
                    ));
                }
            }
            _ => {
                return refused(format!(
                    "the transform {name} is not read, only Speed, Volume and Resample; {SAVE_AUDIO}"
                ));
            }
        }
    }
    match (0.01..=100.0).contains(&speed) && gain.is_finite() {
        true => Ok((speed, gain)),
        false => damaged(format!("its transforms come to a speed of {speed} and a gain of {gain}")),
    }
}

fn cells(cut: &Object) -> Result<Object, Flaw> {
    let mut supervisions = objects(cut, "supervisions")?;
    let start = |supervision: &Object| supervision.get("start").and_then(Value::as_f64).unwrap_or(0.0);
    supervisions.sort_by(|a, b| start(a).total_cmp(&start(b)));
    let custom = |object: &Object| object.get("custom").and_then(Value::as_object).cloned().unwrap_or_default();
    // Of the supervisions' own fields, only those that they all agree on describe the cut.
    let mut cells = supervisions.first().map(|first| custom(first)).unwrap_or_default();
    for other in supervisions.iter().skip(1) {
        cells.retain(|key, value| other.get("custom").and_then(|custom| custom.get(key)) == Some(&*value));
    }
    cells.extend(custom(cut));
    for key in ["text", "speaker", "language", "gender"] {
        let mut values: Vec<String> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for value in supervisions.iter().filter_map(|supervision| supervision.get(key)) {
            let value = match value {
                Value::Null => continue,
                Value::String(value) => value.clone(),
                Value::Number(value) => value.to_string(),
                _ => return damaged(format!("a supervision's `{key}` is not text")),
            };
            if key == "text" || seen.insert(value.clone()) {
                values.push(value);
            }
        }
        if !values.is_empty() {
            values.retain(|value| !value.is_empty());
            cells.insert(key.into(), values.join(" ").into());
        }
    }
    Ok(cells)
}
