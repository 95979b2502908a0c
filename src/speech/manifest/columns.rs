//! A manifest's header, and the cells of its rows.

use std::borrow::Cow;

use super::json_lines;
use crate::error::{Error, Result};
use crate::speech::{ColumnNames, Recipe};

/// What a recipe needs of a manifest's columns.
#[derive(Clone, Copy)]
pub(in crate::speech) struct Wanted<'a> {
    pub(in crate::speech) recipe: &'a Recipe,
    pub(in crate::speech) units: bool,
}

impl Wanted<'_> {
    /// The names without which a line is no header.
    pub(super) fn required(&self) -> impl Iterator<Item = &str> {
        let names = &self.recipe.columns;
        let language = self.recipe.default_lang.is_none().then_some(&names.language);
        [&names.audio, &names.text]
            .into_iter()
            .chain(language)
            .chain(self.units.then_some(&names.units))
            .map(|name| name.trim())
    }
}

/// How a line holds its cells.
#[derive(Debug)]
enum Layout {
    /// Between tabs, with no quoting.
    Tabs(Places),
    /// As a JSON array, in the copy of a file with quoting; and whether decimals may have a comma.
    Array(Places, bool),
    /// As SeamlessM4T's JSON object; and whether it needs units.
    Object(bool),
}

#[derive(Debug)]
struct Places {
    count: usize,
    audio: usize,
    text: usize,
    language: Option<usize>,
    units: Option<usize>,
    id: Option<usize>,
    duration: Option<usize>,
}

#[derive(Debug)]
pub(in crate::speech) struct Columns {
    layout: Layout,
    default_language: String,
}

/// A cell is empty where there is no such column.
#[derive(Default)]
pub(in crate::speech) struct Cells<'a> {
    pub(in crate::speech) audio: Cow<'a, str>,
    pub(in crate::speech) text: Cow<'a, str>,
    pub(in crate::speech) language: Cow<'a, str>,
    pub(in crate::speech) units: Cow<'a, str>,
    pub(in crate::speech) id: Cow<'a, str>,
    pub(in crate::speech) duration: Cow<'a, str>,
}

pub(super) fn utf8(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).map_err(|error| {
        Error::invalid(format!("byte {} is not UTF-8 text; save the file as UTF-8", error.valid_up_to() + 1))
    })
}

pub(super) fn is_named(cell: &str, name: &str) -> bool {
    cell.trim().eq_ignore_ascii_case(name.trim())
}

impl Places {
    fn new(header: &[Cow<str>], wanted: Wanted) -> Result<Self> {
        let optional = |name: &str| {
            let mut places = (0..header.len()).filter(|&place| is_named(&header[place], name));
            match (places.next(), places.next()) {
                (_, Some(_)) => Err(Error::invalid(format!("two columns are named {name:?}"))),
                (place, None) => Ok(place),
            }
        };
        let required = |name: &str| {
            let found: String = format!("{header:?}").chars().take(300).collect();
            let advice = "the recipe's `columns` can name another";
            optional(name)?
                .ok_or_else(|| Error::invalid(format!("there is no column {name:?} among {found}; {advice}")))
        };
        let (names, usual) = (&wanted.recipe.columns, ColumnNames::default());
        let unless_named =
            |name: &str, usual| if is_named(name, usual) { optional(name) } else { required(name).map(Some) };
        Ok(Self {
            count: header.len(),
            audio: required(&names.audio)?,
            text: required(&names.text)?,
            language: match wanted.recipe.default_lang {
                Some(_) => unless_named(&names.language, &usual.language)?,
                None => Some(required(&names.language)?),
            },
            units: wanted.units.then(|| required(&names.units)).transpose()?,
            id: unless_named(&names.id, &usual.id)?,
            duration: unless_named(&names.duration, &usual.duration)?,
        })
    }

    fn pick<'a>(&self, fields: Vec<Cow<'a, str>>) -> Result<Cells<'a>> {
        if fields.len() != self.count {
            return Err(Error::invalid(format!("it has {} fields, and the header has {}", fields.len(), self.count)));
        }
        let trimmed = |place: Option<usize>| match place.map(|place| &fields[place]) {
            Some(Cow::Borrowed(cell)) => cell.trim().into(),
            Some(Cow::Owned(cell)) => cell.trim().to_owned().into(),
            None => Cow::Borrowed(""),
        };
        Ok(Cells {
            audio: trimmed(Some(self.audio)),
            text: fields[self.text].clone(),
            language: trimmed(self.language),
            units: trimmed(self.units),
            id: trimmed(self.id),
            duration: trimmed(self.duration),
        })
    }
}

fn between_tabs(line: &[u8]) -> Result<Vec<Cow<'_, str>>> {
    Ok(utf8(line)?.split('\t').map(Cow::Borrowed).collect())
}

fn in_array(line: &[u8]) -> Result<Vec<Cow<'_, str>>> {
    serde_json::from_str(utf8(line)?).map_err(Error::invalid)
}

impl Columns {
    fn new(layout: Layout, wanted: Wanted) -> Self {
        Self { layout, default_language: wanted.recipe.default_lang.clone().unwrap_or_default() }
    }

    pub(super) fn tabs(header: &[u8], wanted: Wanted) -> Result<Self> {
        Ok(Self::new(Layout::Tabs(Places::new(&between_tabs(header)?, wanted)?), wanted))
    }

    pub(super) fn arrays(header: &[u8], separator: u8, wanted: Wanted) -> Result<Self> {
        Ok(Self::new(Layout::Array(Places::new(&in_array(header)?, wanted)?, separator == b';'), wanted))
    }

    pub(super) fn objects(wanted: Wanted) -> Self {
        Self::new(Layout::Object(wanted.units), wanted)
    }

    /// Whether `line` names the audio and the text as `header` does, and yet differs from it.
    pub(super) fn is_other_header(&self, header: &[u8], line: &[u8]) -> bool {
        let (places, names, cells) = match &self.layout {
            Layout::Tabs(places) => (places, between_tabs(header), between_tabs(line)),
            Layout::Array(places, _) => (places, in_array(header), in_array(line)),
            Layout::Object(_) => return false,
        };
        let (Ok(names), Ok(cells)) = (names, cells) else { return false };
        let is_same = |(cell, name): (&Cow<str>, &Cow<str>)| is_named(cell.trim_matches(['\u{feff}', '"']), name);
        let has = |place: usize| cells.iter().any(|cell| is_same((cell, &names[place])));
        has(places.audio) && has(places.text) && !(cells.len() == names.len() && cells.iter().zip(&names).all(is_same))
    }

    pub(in crate::speech) fn split<'a>(&'a self, line: &'a [u8]) -> Result<Cells<'a>> {
        let mut cells = match &self.layout {
            Layout::Tabs(places) => places.pick(between_tabs(line)?)?,
            Layout::Array(places, _) => places.pick(in_array(line)?)?,
            Layout::Object(needs_units) => json_lines::cells(utf8(line)?, *needs_units)?,
        };
        if cells.language.is_empty() {
            cells.language = self.default_language.as_str().into();
        }
        // Spreadsheets use semicolons just where the comma is the decimal mark.
        if let Layout::Array(_, true) = self.layout {
            cells.duration = cells.duration.replace(',', ".").into();
        }
        Ok(cells)
    }
}
