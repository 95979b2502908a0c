//! A manifest's header, and the cells of its rows. Fields are split at tabs, with no quoting.

use crate::error::{Error, Result};

#[derive(Debug)]
pub(in crate::speech) struct Columns {
    count: usize,
    audio: usize,
    text: usize,
    language: usize,
    units: Option<usize>,
    id: Option<usize>,
    duration: Option<usize>,
}

pub(in crate::speech) struct Cells<'a> {
    pub(in crate::speech) audio: &'a str,
    pub(in crate::speech) text: &'a str,
    pub(in crate::speech) language: &'a str,
    /// Empty where there is no such column, as are those below.
    pub(in crate::speech) units: &'a str,
    pub(in crate::speech) id: &'a str,
    pub(in crate::speech) duration: &'a str,
}

fn utf8(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).map_err(|error| Error::invalid(format!("byte {} is not UTF-8 text", error.valid_up_to() + 1)))
}

impl Columns {
    pub(super) fn from_header(header: &[u8], with_units: bool) -> Result<Self> {
        let names: Vec<&str> = utf8(header)?.split('\t').map(str::trim).collect();
        let optional = |name: &str| {
            let mut places = (0..names.len()).filter(|&place| names[place].eq_ignore_ascii_case(name));
            match (places.next(), places.next()) {
                (_, Some(_)) => Err(Error::invalid(format!("two columns are named {name:?}"))),
                (place, None) => Ok(place),
            }
        };
        let required = |name: &str| {
            let found: String = format!("{names:?}").chars().take(300).collect();
            optional(name)?.ok_or_else(|| Error::invalid(format!("there is no column {name:?} among {found}")))
        };
        Ok(Self {
            count: names.len(),
            audio: required("audio")?,
            text: required("raw_tgt_text")?,
            language: required("tgt_lang")?,
            units: with_units.then(|| required("tgt_text")).transpose()?,
            id: optional("id")?,
            duration: optional("duration")?,
        })
    }

    pub(in crate::speech) fn split<'a>(&self, line: &'a [u8]) -> Result<Cells<'a>> {
        let fields: Vec<&str> = utf8(line)?.split('\t').collect();
        if fields.len() != self.count {
            return Err(Error::invalid(format!("it has {} fields, and the header has {}", fields.len(), self.count)));
        }
        let optional = |place: Option<usize>| place.map_or("", |place| fields[place].trim());
        Ok(Cells {
            audio: fields[self.audio],
            text: fields[self.text],
            language: fields[self.language].trim(),
            units: optional(self.units),
            id: optional(self.id),
            duration: optional(self.duration),
        })
    }
}
