//! SeamlessM4T's manifests. Their rows, errors and copies are those of the first release, since fingerprints hold them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::column_names::ColumnNames;
use super::dialect::{Dialect, between_tabs};
use super::header::{Header, is_named, place_of, shown};
use super::opened::{Opening, Table};
use super::row::{Cell, Row, RowParser, seconds, trimmed, utf8};
use super::seamless_json::{self, Cells};
use crate::audio::{Clip, Window};
use crate::error::{Error, Result};

/// What a recipe needs of a manifest's columns.
#[derive(Clone, Debug)]
pub(crate) struct SeamlessColumns {
    pub(crate) names: ColumnNames,
    pub(crate) default_language: Option<String>,
    pub(crate) units: bool,
    /// Where relative audio paths start.
    pub(crate) root: PathBuf,
    pub(crate) format: Option<String>,
}

impl SeamlessColumns {
    /// How many of the names without which a line is no header are not among `cells`.
    fn lacking(&self, cells: &[&str]) -> usize {
        let language = self.default_language.is_none().then_some(&self.names.language);
        let required = [&self.names.audio, &self.names.text].into_iter().chain(language);
        let required = required.chain(self.units.then_some(&self.names.units));
        required.filter(|name| !cells.iter().any(|cell| is_named(cell, name))).count()
    }

    fn places(&self, header: &[String]) -> Result<Places> {
        let required = |name: &str| {
            let advice = "the recipe's `columns` can name another";
            let lack = || Error::invalid(format!("there is no column {name:?} among {}; {advice}", shown(header)));
            place_of(header, name)?.ok_or_else(lack).map(Some)
        };
        let (names, usual) = (&self.names, ColumnNames::default());
        let unless_named =
            |name: &str, usual: &str| if is_named(name, usual) { place_of(header, name) } else { required(name) };
        Ok([
            required(&names.audio)?,
            required(&names.text)?,
            match self.default_language {
                Some(_) => unless_named(&names.language, &usual.language)?,
                None => required(&names.language)?,
            },
            if self.units { required(&names.units)? } else { None },
            unless_named(&names.id, &usual.id)?,
            unless_named(&names.duration, &usual.duration)?,
            names.offset.as_ref().map_or(Ok(None), |name| unless_named(name, "offset"))?,
        ])
    }
}

/// Of each of [`Cells`], in their order.
type Places = [Option<usize>; 7];

struct Parser {
    header: Header,
    places: Places,
    wanted: Arc<SeamlessColumns>,
}

pub(super) fn open(name: &str, path: &Path, wanted: &Arc<SeamlessColumns>, opening: &Opening) -> Result<Table> {
    let format = wanted.format.as_deref();
    if let Some(format) = format.filter(|format| !Dialect::FORMATS.contains(format)) {
        return Err(Error::mismatch("format", Dialect::FORMATS.join(", "), format!("{format:?}")));
    }
    let header = Header::find(path, format, &|cells| wanted.lacking(cells), &opening.index_dir, &opening.progress)?;
    let places = match header.dialect {
        Dialect::JsonLines => Places::default(),
        _ => wanted.places(&header.names).map_err(|cause| Error::line(path, header.number, cause))?,
    };
    let parser = Arc::new(Parser { header, places, wanted: Arc::clone(wanted) });
    let header = &parser.header;
    let mut table = Table::new(name, path, &header.text_path, parser.clone())?.with_header(header, format.is_some())?;
    (table.root, table.has_cells, table.span_hint) = (wanted.root.clone(), vec![true; 3], parser.span_hint());
    Ok(table)
}

impl Parser {
    fn span_hint(&self) -> Option<String> {
        let [.., None] = self.places else { return None };
        let mut free = self.header.names.iter().enumerate().filter(|(place, _)| !self.places.contains(&Some(*place)));
        free.find(|(_, name)| is_named(name, "offset") || is_named(name, "start")).map(|(_, name)| name.trim().into())
    }

    fn pick<'a>(&self, fields: impl Iterator<Item = Cow<'a, str>>) -> Result<Cells<'a>> {
        let (mut picked, mut count) = (<[Cow<str>; 7]>::default(), 0);
        for field in fields {
            for (cell, _) in picked.iter_mut().zip(&self.places).filter(|(_, place)| **place == Some(count)) {
                *cell = field.clone();
            }
            count += 1;
        }
        self.header.expect_fields(count)?;
        let [audio, text, language, units, id, duration, offset] = picked;
        let [audio, language, units, id, duration, offset] =
            [audio, language, units, id, duration, offset].map(trimmed);
        Ok(Cells { audio, text, language, units, id, duration, offset })
    }
}

impl RowParser for Parser {
    fn row<'a>(&'a self, line: &'a [u8], root: &Path) -> Result<Row<'a>> {
        let dialect = self.header.dialect;
        let Cells { audio, text, mut language, units, id, duration, offset } = match dialect {
            Dialect::Tabs => self.pick(between_tabs(utf8(line)?))?,
            Dialect::Quoted(_) => self.pick(dialect.split(line)?.into_iter())?,
            Dialect::JsonLines => seamless_json::cells(utf8(line)?, self.wanted.units)?,
        };
        if language.is_empty() {
            language = self.wanted.default_language.as_deref().unwrap_or_default().into();
        }
        let mut clip = Clip::from_cell(root, &audio);
        let duration = seconds("the duration", &duration, dialect.has_decimal_comma());
        let duration = match seconds("the offset", &offset, dialect.has_decimal_comma())? {
            None => duration,
            Some(start) => {
                let seconds = duration?;
                clip = clip.map(|clip| Clip { window: Some(Window { start, seconds }), ..clip });
                Ok(seconds)
            }
        };
        Ok(Row { id, clip, duration, cells: [text, language, units].map(Cell::Text).into() })
    }

    fn is_other_header(&self, line: &[u8]) -> bool {
        let [Some(audio), Some(text), ..] = self.places else { return false };
        self.header.differs_from(line, &[audio, text])
    }
}
