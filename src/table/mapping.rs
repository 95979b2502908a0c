//! From a row's fields to its id, its span of the recording, and the cells that are wanted.

use std::borrow::Cow;

use serde_json::Value;

use super::columns::Columns;
use super::fields::{Fields, Source, each_field};
use super::row::{Cell, Row, seconds, trimmed};
use super::span_names::{Known, unclaimed};
use crate::audio::{Clip, Window};
use crate::error::{Error, Result};

/// A cell that an output wants. The first four are the row's own, so they have one type in every format.
enum Wanted {
    Id,
    Offset,
    Duration,
    Channel,
    /// The only one whose spaces are kept.
    Text(Source),
    Other(Source),
}

#[derive(Default)]
pub(super) struct Mapping {
    id: Source,
    offset: Source,
    end: Source,
    duration: Source,
    channel: Source,
    /// Its other usual names, since a JSON object may have a field that those before it lack.
    late_channels: Vec<Source>,
    /// Where `offset` and `end` count samples, and not seconds.
    sample_rate: Option<Source>,
    wanted: Vec<Wanted>,
    /// `columns` says that there is no offset, or no end: so no column is taken for one.
    denies_offset: bool,
    denies_end: bool,
    pub(super) has_decimal_comma: bool,
}

/// Which of the cells that make a row's id and clip are found by their names. The others need `columns`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ByName {
    All,
    AllButId,
    /// Rows that bring their own audio have mostly been cut already, and an offset then says where from.
    DurationAndChannel,
    None,
}

impl Mapping {
    pub(super) fn new(columns: &Columns, cells: &[String], by_name: ByName) -> Result<Self> {
        let reading = columns.reading;
        reading.columns.keys().try_for_each(|cell| columns.stated(cell).map(drop))?;
        let find = |cell: &str, is_by_name: bool| match is_by_name {
            true => columns.source(cell),
            false => columns.stated(cell).map(Option::unwrap_or_default),
        };
        let wanted = |cell: &String| match cell.as_str() {
            "id" => Ok(Wanted::Id),
            "offset" => Ok(Wanted::Offset),
            "duration" => Ok(Wanted::Duration),
            "channel" => Ok(Wanted::Channel),
            "text" => columns.source(cell).map(Wanted::Text),
            _ => columns.source(cell).map(Wanted::Other),
        };
        let mut mapping = Self {
            id: find("id", by_name == ByName::All)?,
            offset: find("offset", matches!(by_name, ByName::All | ByName::AllButId))?,
            end: find("end", false)?,
            duration: find("duration", by_name != ByName::None)?,
            channel: find("channel", by_name != ByName::None)?,
            wanted: cells.iter().map(wanted).collect::<Result<_>>()?,
            denies_offset: reading.denies("offset"),
            denies_end: reading.denies("end"),
            ..Self::default()
        };
        if by_name == ByName::All && !reading.states("channel") {
            let names = ["channel", "channel_selector"].into_iter().filter(|name| !mapping.channel.is_column(name));
            mapping.late_channels = names.map(|name| columns.named(name)).collect::<Result<_>>()?;
        }
        let is_said = mapping.offset.is_known() || reading.states("offset") || reading.states("end");
        if by_name == ByName::All && !is_said && columns.is_speechbrain() && columns.has(&["start", "stop"]) {
            let rate = Some(columns.source("sample_rate")?).filter(Source::is_known).ok_or_else(|| {
                Error::invalid(
                    "SpeechBrain's \"start\" and \"stop\" count samples, so state the files' own rate, as in `set: \
                     {sample_rate: 16000}`; or, if they are seconds, say `columns: {offset: start, end: stop}`",
                )
            })?;
            (mapping.offset, mapping.end) = (columns.named("start")?, columns.named("stop")?);
            mapping.sample_rate = Some(rate);
        }
        Ok(mapping)
    }

    /// For each wanted cell, whether the table has it.
    pub(super) fn has_cells(&self) -> Vec<bool> {
        let has = |wanted: &Wanted| match wanted {
            Wanted::Text(source) | Wanted::Other(source) => source.is_known(),
            Wanted::Id => self.id.is_known(),
            Wanted::Offset => self.offset.is_known() || self.end.is_known(),
            Wanted::Duration => self.duration.is_known() || self.end.is_known(),
            Wanted::Channel => self.channel.is_known(),
        };
        self.wanted.iter().map(has).collect()
    }

    fn overlooks(&self, name: &str, known: Known) -> bool {
        !self.denies_offset
            && Known { end: known.end || self.denies_end, ..known }.needs(name)
            && ![&self.offset, &self.end, &self.duration].iter().any(|source| source.is_column(name))
    }

    /// Fails if a column looks like part of a span, and is not read as one.
    pub(super) fn expect_no_other_span(&self, names: &[String]) -> Result<()> {
        let [offset, end, duration] = [&self.offset, &self.end, &self.duration].map(Source::is_known);
        let overlooked = names.iter().find(|name| self.overlooks(name, Known { offset, end, duration }));
        overlooked.map_or(Ok(()), |name| Err(unclaimed(name)))
    }

    /// The same for one row, which may have empty cells, or fields that the rows before it lack. `names` is the header.
    pub(super) fn expect_no_other_span_in(&self, fields: &Fields, names: &[String]) -> Result<()> {
        let [offset, end, duration] =
            [&self.offset, &self.end, &self.duration].map(|source| !spelt(source.get(fields)).is_empty());
        let object = match fields {
            Fields::Named(object) => object,
            Fields::InOrder(_) if !self.offset.is_known() => return Ok(()),
            Fields::InOrder(cells) => {
                let mut filled = names.iter().zip(cells).filter(|(_, cell)| !cell.trim().is_empty());
                let overlooked = filled.find(|(name, _)| self.overlooks(name, Known { offset, end, duration }));
                return overlooked.map_or(Ok(()), |(name, _)| Err(unclaimed(name)));
            }
        };
        let mut outcome = Ok(());
        each_field(object, &mut |name, value| {
            if outcome.is_ok() && !value.is_null() && self.overlooks(name, Known { offset, end, duration }) {
                outcome = Err(unclaimed(name));
            }
        });
        outcome
    }

    /// The start and the length that the row states, in seconds.
    fn times<'a>(&'a self, fields: &Fields<'a>) -> Result<(Option<f64>, Option<f64>)> {
        let time = |what: &str, source: &'a Source| match (source.get(fields), &self.sample_rate) {
            (cell, Some(rate)) => in_samples(what, &spelt(cell), &spelt(rate.get(fields))).map(Some),
            (Cell::Json(Value::Number(number)), _) if number.as_f64() >= Some(0.0) => Ok(number.as_f64()),
            (cell, _) => seconds(what, &spelt(cell), self.has_decimal_comma),
        };
        match (time("the offset", &self.offset)?, time("the end", &self.end)?) {
            (start, None) => Ok((start, time("the duration", &self.duration)?)),
            (start, Some(end)) => match start.unwrap_or(0.0) {
                start if start < end => Ok((Some(start), Some(end - start))),
                // SpeechBrain's way to say that it runs to the end.
                start if start == end && self.sample_rate.is_some() => Ok((Some(start), None)),
                start => Err(Error::invalid(format!("it ends at {end} s, which is not after its start, at {start} s"))),
            },
        }
    }

    /// Completes what a listing, or an audio cell, says of a row.
    pub(super) fn row<'a>(
        &'a self,
        fields: &Fields<'a>,
        id: Cow<'a, str>,
        mut clip: Result<Clip>,
        duration: Option<f64>,
    ) -> Result<Row<'a>> {
        let id = Some(spelt(self.id.get(fields))).filter(|id| !id.is_empty()).unwrap_or(id);
        let mut channel = [&self.channel].into_iter().chain(&self.late_channels).map(|source| source.get(fields));
        let channel = channel.find(|cell| !matches!(cell, Cell::Missing)).unwrap_or(Cell::Missing);
        let ((start, stated), channels) = (self.times(fields)?, channels(channel)?);
        // A listing's duration is that of the listing's clip, which an offset replaces.
        let duration = stated.or(duration.filter(|_| start.is_none()));
        if let Ok(clip) = &mut clip {
            clip.window = start.map(|start| Window { start, seconds: duration }).or(clip.window);
            if !channels.is_empty() {
                clip.channels = channels;
            }
        }
        let number = |number: Option<f64>| Cell::from(Value::from(number));
        let cell = |wanted: &'a Wanted| match wanted {
            Wanted::Id if id.is_empty() => Cell::Missing,
            Wanted::Id => Cell::Text(id.clone()),
            Wanted::Offset => number(clip.as_ref().ok().and_then(|clip| clip.window).map(|window| window.start)),
            Wanted::Duration => number(duration),
            Wanted::Channel => match clip.as_ref().map_or(&[][..], |clip| &clip.channels) {
                [] => Cell::Missing,
                [channel] => Cell::Json((*channel).into()),
                several => Cell::Json(several.into()),
            },
            Wanted::Text(source) => source.get(fields),
            Wanted::Other(source) => match (source.get(fields), fields) {
                (Cell::Text(text), Fields::InOrder(_)) => Cell::Text(trimmed(text)),
                (cell, _) => cell,
            },
        };
        let cells = self.wanted.iter().map(cell).collect();
        Ok(Row { id, clip, duration: Ok(duration), cells })
    }
}

/// Empty if it is missing.
pub(super) fn spelt(cell: Cell) -> Cow<str> {
    match cell {
        Cell::Missing => "".into(),
        Cell::Text(text) => trimmed(text),
        Cell::Json(value) => value.to_string().into(),
    }
}

fn in_samples(what: &str, cell: &str, rate: &str) -> Result<f64> {
    let advice = "a count of samples (for seconds, say `columns: {offset: start, end: stop}`)";
    let samples: u64 = cell.parse().map_err(|_| Error::mismatch(what, advice, format!("{cell:?}")))?;
    match rate.parse() {
        Ok(rate @ 1.0..f64::INFINITY) => Ok(samples as f64 / rate),
        _ => Err(Error::mismatch("the sample_rate", "samples a second", format!("{rate:?}"))),
    }
}

fn channels(cell: Cell) -> Result<Vec<u16>> {
    let text = spelt(cell);
    // pandas writes 1 as 1.0 in a column that has an empty cell.
    let number = |text: &str| text.trim().trim_end_matches(".0").parse().ok();
    let channels = match &*text {
        "" | "average" => Some(Vec::new()),
        "A" | "a" => Some(vec![0]),
        "B" | "b" => Some(vec![1]),
        list => match list.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(list) => list.split(',').map(number).collect(),
            None => number(list).map(|channel| vec![channel]),
        },
    };
    let expected = "a number from 0, a list of them, A or B (`columns: {channel: \"\"}` ignores the column)";
    channels.ok_or_else(|| Error::mismatch("the channel", expected, format!("{text:?}")))
}
