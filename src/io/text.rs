//! Text files as people save them.

use std::io;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, DeserializeSeed};

use crate::error::{Error, IoContext, Result};

/// The bytes of a small text file as a string. UTF-16 and UTF-8 are told apart by their byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut utf8_reader(&super::read(path)?[..]), &mut bytes).at("read", path)?;
    if !bytes.contains(&b'\n') {
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Error::line(path, memchr::memchr_iter(b'\n', valid).count() as u64 + 1, "this is not UTF-8 text")
    })
}

/// Turns UTF-16 with a byte order mark into UTF-8, and drops any such mark. Other bytes pass unchanged.
pub(crate) fn utf8_reader(source: impl io::Read) -> impl io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

pub(crate) fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_yaml_with(path, PhantomData)
}

/// Parses YAML in which the language `no` is not a boolean.
pub(crate) fn read_yaml_with<T>(path: &Path, seed: impl for<'de> DeserializeSeed<'de, Value = T>) -> Result<T> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        // Any number of sections may merge one anchor. Other limits bound what aliases expand to.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let mut text = read_text(path)?;
    // A last `---` opens a second document with nothing in it.
    text.truncate(text.trim_end().strip_suffix("\n---").map_or(text.len(), |first| first.len() + 1));
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(&text, options, |yaml| seed.deserialize(yaml));
    parsed.map_err(|error| {
        let Some(line) = error.location().map(|place| place.line()) else { return Error::file(path, error) };
        let cause = match &error {
            serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
                format!("unknown key {field:?}{}", suggest(field, expected.iter().copied()))
            }
            _ => {
                let (cause, source) = (error.to_string(), text.lines().nth((line as usize).saturating_sub(1)));
                let source: String = source.unwrap_or_default().trim().chars().take(80).collect();
                format!("{} in {source:?}", cause.rsplit_once(" at line ").map_or(&*cause, |cut| cut.0))
            }
        };
        Error::line(path, line, cause)
    })
}

/// One of our JSON files, which has a `format_version`; `None` if there is no such file.
pub(crate) fn read_versioned_json<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    let text = match super::read(path) {
        Err(error) if error.is_not_found() => return Ok(None),
        text => text?,
    };
    let damaged = |cause| Error::file(path, format!("it is damaged: {cause}"));
    let fields: serde_json::Value = serde_json::from_slice(&text).map_err(damaged)?;
    if let Some(version) = fields["format_version"].as_u64() {
        super::check_version(version, newest).map_err(|fault| fault.in_file(path))?;
    }
    T::deserialize(fields).map(Some).map_err(damaged)
}

/// `; the nearest known one is …`, or nothing if none is near.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let likeness = |other: &&str| strsim::jaro_winkler(name, other);
    let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let nearest = nearest.filter(|other| likeness(other) >= 0.7 || strsim::damerau_levenshtein(name, other) <= 2);
    nearest.map(|nearest| format!("; the nearest known one is {nearest:?}")).unwrap_or_default()
}
