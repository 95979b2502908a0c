//! The bytes that version 1's fingerprints and index names are digests of.
//!
//! Saved states and caches hold those digests, so no byte here may change. They are JSON with sorted keys, spelt out
//! because what a library makes of a struct changes with its fields, and with the library's features and version.
//! A new setting joins them only where it is not at its default.

use std::fmt::Display;

use super::recipe::{AudioRecipe, Recipe};
use crate::audio::Channels;
use crate::loader::Limits;
use crate::plan::{self, Batching, Mixing, Planner, Quota};
use crate::table::ColumnNames;
use crate::tensor::DType;
use crate::text::{TextTokenizer, Vocabulary};

/// Raise it when a row's stored values change by more than rounding. That refuses every cache, so it was not raised
/// for the half sample by which the first release placed audio from 44.1 kHz too early.
const ITEM_VERSION: u32 = 1;

/// The settings that decide which rows a step holds. Rows count as no shorter than `least_length`.
pub(super) fn of_plan(planner: &Planner, limits: &Limits, least_length: u32) -> String {
    let Planner { seed, shuffle_window, mixing, batching } = planner;
    let batching = match batching {
        Batching::Fixed(rows) => format!(r#"{{"Fixed":{rows}}}"#),
        Batching::Linear { budget } => format!(r#"{{"Linear":{{"budget":{budget}}}}}"#),
        Batching::Geometric { budget } => format!(r#"{{"Geometric":{{"budget":{budget}}}}}"#),
    };
    let quota = |Quota { kept, per_epoch }: &Quota| format!(r#"{{"kept":{kept},"per_epoch":{per_epoch}}}"#);
    let mixing = match mixing {
        Mixing::RoundRobin => string("RoundRobin"),
        Mixing::Once => string("Once"),
        Mixing::Quotas(quotas) => format!(r#"{{"Quotas":{}}}"#, list(quotas.iter().map(quota))),
    };
    let window = or_null(*shuffle_window);
    let Limits { least_samples: least, most_samples: most, most_text: text, most_units: units } = limits;
    let always = list([
        plan::VERSION.to_string(),
        format!(r#"{{"batching":{batching},"mixing":{mixing},"seed":{seed},"shuffle_window":{window}}}"#),
        format!(r#"{{"least_samples":{least},"most_samples":{most},"most_text":{text},"most_units":{units}}}"#),
    ]);
    if least_length == 0 { always } else { list([always, least_length.to_string()]) }
}

/// Everything but the manifest and the audio that a row's tokens and lengths depend on.
pub(super) fn of_rows(text: &TextTokenizer, units: Option<&Vocabulary>, recipe: &Recipe) -> String {
    let mut always = list([
        list(text.model.digest),
        vocabulary(&text.vocabulary),
        or_null(units.map(vocabulary)),
        recipe.audio.sample_rate.to_string(),
    ]);
    let ColumnNames { audio, duration, id, language, text, units, offset } = &recipe.columns;
    if offset.is_some() || recipe.format.is_some() {
        always = list([always, or_null(offset.as_deref().map(string)), or_null(recipe.format.as_deref().map(string))]);
    }
    let default_language = recipe.default_lang.as_deref();
    let names = [audio, duration, id, language, text, units].map(String::as_str);
    if names == ["audio", "duration", "id", "tgt_lang", "raw_tgt_text", "tgt_text"] && default_language.is_none() {
        return always;
    }
    let [audio, duration, id, language, text, units] = names.map(string);
    let names = format!(
        r#"{{"audio":{audio},"duration":{duration},"id":{id},"language":{language},"text":{text},"units":{units}}}"#
    );
    list([always, list([names, or_null(default_language.map(string))])])
}

/// What a cached item's values depend on. `rows` is from [`of_rows`].
pub(super) fn of_items(rows: &str, audio: &AudioRecipe, dtype: DType) -> String {
    let features = list([
        audio.fbanks_num_mel_bins.to_string(),
        audio.fbanks_standardize_audio.to_string(),
        number(audio.fbanks_waveform_scale.into()),
    ]);
    let channels = match audio.channels {
        Channels::Mean => "mean",
        Channels::First => "first",
    };
    list([ITEM_VERSION.to_string(), rows.into(), features, string(channels), string(&dtype.to_string())])
}

fn vocabulary(Vocabulary { bos_idx, eos_idx: eos, langs, pad_idx: pad, size, unk_idx: unk }: &Vocabulary) -> String {
    let (bos, langs) = (or_null(*bos_idx), list(langs.iter().map(|(name, id)| format!("[{},{id}]", string(name)))));
    format!(r#"{{"bos_idx":{bos},"eos_idx":{eos},"langs":{langs},"pad_idx":{pad},"size":{size},"unk_idx":{unk}}}"#)
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

fn or_null(value: Option<impl Display>) -> String {
    value.map_or_else(|| "null".into(), |value| value.to_string())
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The fewest digits that give `value` back; with an exponent below 1e-5 and from 1e16 on.
fn number(value: f64) -> String {
    let shortest = format!("{value:e}");
    let Some((digits, exponent)) = shortest.split_once('e') else { return "null".into() };
    let (decimals, exponent) = (digits.split('.').nth(1).map_or(0, str::len), exponent.parse::<i32>().unwrap_or(0));
    // A stated precision rounds a tie to the even digit, as version 1 does, and the shortest form rounds it up.
    let exact = |tie_to_even: String, or: String| if tie_to_even.parse() == Ok(value) { tie_to_even } else { or };
    match exponent {
        -5..16 => exact(format!("{value:.*}", (decimals as i32 - exponent).max(1) as usize), value.to_string()),
        ..-5 => exact(format!("{value:.decimals$e}"), shortest),
        _ => exact(format!("{value:.decimals$e}"), shortest).replace('e', "e+"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/suite/stored.rs` holds the whole fingerprints to the release's.
    #[test]
    fn a_scale_is_spelt_as_version_1_spelt_it() {
        for (scale, spelt) in [
            (32_768.0, "32768.0"),
            (-1.0, "-1.0"),
            (0.0, "0.0"),
            (0.1, "0.10000000149011612"),
            (1.0 / 32_768.0, "0.000030517578125"),
            (1e-5, "9.999999747378752e-6"),
            (1.0 / 33_554_432.0, "2.9802322387695312e-8"),
            (1e15, "999999986991104.0"),
            (1e16, "1.0000000272564224e+16"),
            (f32::INFINITY, "null"),
        ] {
            assert_eq!(number(f64::from(scale)), spelt);
        }
    }
}
