//! A row of a listed corpus, and its line in the listing.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::audio::{Clip, Window};
use crate::error::{Error, Result};

/// Where a row's encoded audio is. Paths are as the corpus spells them, or relative to the shard's folder: a
/// listing's lines go into the fingerprint, which must not change when the corpus is moved.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Audio {
    File(PathBuf),
    /// A range of bytes. A path that is empty, or the shard's own name, means the shard, whatever the root is.
    Within {
        path: PathBuf,
        offset: u64,
        len: Option<u64>,
    },
    /// From `Listing::unpack`.
    Unpacked {
        offset: u64,
        len: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) id: String,
    pub(super) audio: Audio,
    pub(super) window: Option<Window>,
    pub(super) channels: Vec<u16>,
    pub(super) speed: f64,
    pub(super) gain: f32,
    pub(super) duration: Option<f64>,
    /// Common cells under their common names, and all others under their own.
    pub(super) cells: Map<String, Value>,
}

impl Entry {
    pub(super) fn new(id: String, audio: Audio) -> Self {
        Self { id, audio, window: None, channels: Vec::new(), speed: 1.0, gain: 1.0, duration: None, cells: Map::new() }
    }
}

/// The file that holds a row's audio.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Holder {
    Path(String),
    /// A path that is not UTF-8.
    Bytes(Vec<u8>),
    Shard,
    Unpacked,
}

/// Each line's checksum is in fingerprints, so no name here may change, nor their order. A new field must be left out
/// where it is at its default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Line {
    pub(super) id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    bad: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audio: Option<Holder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<(u64, Option<u64>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<(f64, Option<f64>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    channels: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    speed: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gain: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) duration: Option<f64>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(super) cells: Map<String, Value>,
}

impl Line {
    pub(super) fn bad(id: &str, cause: &str) -> Self {
        let short = |text: &str| text.chars().take(2000).collect();
        Self { id: short(id), bad: Some(short(cause)), ..Self::default() }
    }

    pub(super) fn of(entry: Entry, shard: &Path) -> Self {
        let Entry { id, audio, window, channels, speed, gain, duration, mut cells } = entry;
        let window = window.map(|Window { start, seconds }| (start, seconds));
        let times = [duration, window.map(|window| window.0), window.and_then(|window| window.1)];
        if let Some(time) = times.into_iter().flatten().find(|time| !(0.0..f64::INFINITY).contains(time)) {
            return Self::bad(&id, &format!("its offset or duration is {time}, which is no number of seconds"));
        }
        if !(speed.is_finite() && speed > 0.0 && gain.is_finite()) {
            return Self::bad(&id, &format!("its speed is {speed}, and its gain {gain}"));
        }
        let named = |path: PathBuf| match path.into_os_string().into_string() {
            Ok(path) => Holder::Path(path),
            Err(path) => Holder::Bytes(path.into_vec()),
        };
        let (holder, bytes) = match audio {
            Audio::File(path) => (named(path), None),
            Audio::Within { path, offset, len } => {
                let is_shard = path == Path::new("") || path == shard || Some(path.as_os_str()) == shard.file_name();
                (if is_shard { Holder::Shard } else { named(path) }, Some((offset, len)))
            }
            Audio::Unpacked { offset, len } => (Holder::Unpacked, Some((offset, Some(len)))),
        };
        // Another crate in the user's program can make maps keep their order of insertion.
        cells.sort_keys();
        cells.values_mut().for_each(Value::sort_all_objects);
        let [speed, gain] = [speed, gain.into()].map(|factor| (factor != 1.0).then_some(factor));
        Self { id, bad: None, audio: Some(holder), bytes, window, channels, speed, gain, duration, cells }
    }

    /// The audio's path, where it is not the shard's.
    pub(super) fn path(&self) -> Option<&str> {
        if let Some(Holder::Path(path)) = &self.audio { Some(path) } else { None }
    }

    /// Fails for a bad row.
    pub(super) fn clip(&self, root: &Path, shard: &Path, unpacked: Option<&Path>) -> Result<Clip> {
        let path = match (&self.audio, unpacked) {
            (Some(Holder::Path(path)), _) => crate::io::join(root, path),
            (Some(Holder::Bytes(path)), _) => root.join(OsString::from_vec(path.clone())),
            (Some(Holder::Shard), _) => shard.into(),
            (Some(Holder::Unpacked), Some(unpacked)) => unpacked.into(),
            _ => {
                let cause = self.bad.as_deref().unwrap_or("its listing is damaged; delete the index");
                return Err(match cause.contains(&self.id) {
                    true => Error::invalid(cause),
                    false => Error::invalid(format!("{}: {cause}", self.id)),
                });
            }
        };
        let (offset, len) = self.bytes.unwrap_or((0, None));
        Ok(Clip {
            path,
            offset,
            len,
            is_among_others: matches!(self.bytes, Some((1.., None))),
            is_listed: matches!(self.audio, Some(Holder::Shard | Holder::Unpacked)),
            window: self.window.map(|(start, seconds)| Window { start, seconds }),
            channels: self.channels.clone(),
            speed: self.speed.unwrap_or(1.0),
            gain: self.gain.unwrap_or(1.0) as f32,
        })
    }
}
