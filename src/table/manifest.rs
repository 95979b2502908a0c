//! TSV, CSV and JSON lines with any columns.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::chunk::{BYTE_ORDER_MARK, CHUNK, Chunk};
use super::columns::{Columns, holds_audio};
use super::dialect::Dialect;
use super::fields::{FieldNames, Fields, Object, Source, field, is_skipped};
use super::header::{Header, is_named, shown};
use super::mapping::{ByName, Mapping};
use super::opened::{Opening, Table};
use super::reading::Reading;
use super::row::{Cell, Row, RowParser, json_error, utf8};
use crate::audio::Clip;
use crate::error::{Error, Result};
use crate::io::{self, OpenFile, Source as _};
use crate::progress::Progress;

/// The columns of JSON lines are the fields of so many of the first.
const NAMING_LINES: usize = 100;
/// A wanted field that those lack is looked for in so many chunks. One that `columns` names, in the whole file.
const SEARCHED_CHUNKS: u64 = 16;
/// So many of the first rows are tried, to see where relative paths start.
const TRIED_ROWS: usize = 8;

struct Parser {
    header: Header,
    audio: Source,
    mapping: Mapping,
    has_stated_root: bool,
}

pub(super) fn open(name: &str, path: &Path, reading: &Reading, opening: &Opening) -> Result<Table> {
    // Failing all else, a line of several cells makes the better message.
    let lacking = |cells: &[&str]| match cells.iter().any(|cell| holds_audio(cell, reading)) {
        true => 0,
        false => 1 + usize::from(cells.len() == 1),
    };
    let header = Header::find(path, reading.format.as_deref(), &lacking, &opening.index_dir, &opening.progress)?;
    let (number, is_json) = (header.number, header.dialect == Dialect::JsonLines);
    let lines = Lines { path, text_path: header.text_path.clone(), progress: &opening.progress };
    let names = if is_json { lines.field_names(reading, number)? } else { header.names.clone() };
    let is_metadata = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"metadata."));
    let columns = Columns { names: &names, reading, is_metadata };
    let parser = Parser::new(header, &columns, &opening.cells).map_err(|cause| Error::line(path, number, cause))?;
    let parser = Arc::new(parser);

    // Common Voice's sentences have quotes of every kind, and no quoting.
    let is_certain = reading.format.is_some() || columns.is_common_voice();
    let table = Table::new(name, path, &lines.text_path, parser.clone())?;
    let mut table = table.with_header(&parser.header, is_certain)?;
    (table.identity, table.cell_names) = (reading.identity(parser.header.dialect.format()), columns.cell_names());
    table.has_cells = parser.mapping.has_cells();
    for (has, cell) in table.has_cells.iter_mut().zip(&opening.cells) {
        *has = *has || (is_json && !reading.denies(cell) && lines.have_field(cell, SEARCHED_CHUNKS)?);
    }
    table.root = match &reading.root {
        Some(root) => root.clone(),
        None => find_root(&table, &parser, columns.is_common_voice())?,
    };
    Ok(table)
}

/// The manifest's folder; but Common Voice's `clips`, or the working folder, if the first rows' files are there.
fn find_root(table: &Table, parser: &Parser, is_common_voice: bool) -> Result<PathBuf> {
    let folder = table.path.parent().unwrap_or(&table.path);
    let clips = Some(folder.join("clips"))
        .filter(|clips| is_common_voice && (!io::can_be_listed(clips) || io::is_folder(clips)));
    // A server that forbids a clip must not let a local file of that name stand in.
    let working = std::env::current_dir().ok().filter(|_| !io::is_url(folder));
    let roots: Vec<PathBuf> = clips.into_iter().chain([folder.into()]).chain(working).collect();
    let chunk = table.read_chunk(0)?;
    let rows = (1..).zip(chunk.lines()).filter(|&(_, (offset, line))| table.is_row(offset, line));
    let mut files = Vec::new();
    for (number, (_, line)) in rows.take(TRIED_ROWS) {
        let Ok(cell) = parser.fields(line).and_then(|fields| parser.audio_cell(&fields)) else { continue };
        parser.below_root(&cell).map_err(|cause| Error::line(&table.path, number, cause))?;
        files.extend(
            Clip::from_cell(Path::new(""), &cell).map(|clip| clip.path).ok().filter(|path| io::is_relative(path)),
        );
    }
    Ok(roots
        .iter()
        .find(|root| files.iter().any(|file| io::exists(&io::join(root, file))))
        .unwrap_or(&roots[0])
        .clone())
}

impl Parser {
    fn new(header: Header, columns: &Columns, cells: &[String]) -> Result<Self> {
        let audio = columns.source("audio")?;
        if !audio.is_known() {
            let all = shown(columns.names);
            let advice = "name it, as in `columns: {audio: recording}`, or add a header if there is none";
            return Err(Error::invalid(format!("there is no column of audio files among {all}; {advice}")));
        }
        let mut mapping = Mapping::new(columns, cells, ByName::All)?;
        mapping.has_decimal_comma = header.dialect.has_decimal_comma();
        mapping.expect_no_other_span(columns.names)?;
        Ok(Self { header, audio, mapping, has_stated_root: columns.reading.root.is_some() })
    }

    fn fields<'a>(&self, line: &'a [u8]) -> Result<Fields<'a>> {
        if self.header.dialect == Dialect::JsonLines {
            return object(line).map(Fields::Named);
        }
        let cells = self.header.dialect.split(line)?;
        self.header.expect_fields(cells.len()).map(|()| Fields::InOrder(cells))
    }

    fn audio_cell<'a>(&'a self, fields: &Fields<'a>) -> Result<String> {
        match self.audio.get(fields) {
            Cell::Text(cell) => Ok(cell.trim().into()),
            // As Hugging Face's datasets write it.
            Cell::Json(value) if value["path"].is_string() && value["bytes"].is_null() => {
                Ok(value["path"].as_str().unwrap_or_default().into())
            }
            Cell::Json(_) => Err(Error::invalid("its audio is not the path of a file")),
            Cell::Missing => Err(Error::invalid("it names no audio")),
        }
    }

    /// Takes off SpeechBrain's name for the root.
    fn below_root<'a>(&self, cell: &'a str) -> Result<&'a str> {
        let marks = ["$data_root/", "{data_root}/", "${data_root}/"];
        match marks.iter().find_map(|mark| Some((mark, cell.strip_prefix(mark)?))) {
            Some((_, rest)) if self.has_stated_root => Ok(rest.trim_start_matches('/')),
            Some((mark, _)) => Err(Error::invalid(format!("its path starts with {mark}; give that folder as `root`"))),
            None if !io::is_read(cell.as_ref()) => Err(Error::invalid(format!(
                "its audio is at {cell}, and only URLs that start with s3://, http:// or https:// are read"
            ))),
            None => Ok(cell),
        }
    }
}

impl RowParser for Parser {
    fn row<'a>(&'a self, line: &'a [u8], root: &Path) -> Result<Row<'a>> {
        let fields = self.fields(line)?;
        self.mapping.expect_no_other_span_in(&fields, &self.header.names)?;
        let clip = self.below_root(&self.audio_cell(&fields)?).and_then(|cell| Clip::from_cell(root, cell));
        self.mapping.row(&fields, "".into(), clip, None)
    }

    /// NeMo's `_skipme`, and the header again where files were joined.
    fn skips(&self, line: &[u8]) -> bool {
        if self.header.dialect == Dialect::JsonLines {
            return memchr::memmem::find(line, b"\"_skipme\"").is_some()
                && object(line).is_ok_and(|object| is_skipped(&object));
        }
        line.len().abs_diff(self.header.text.len()) <= BYTE_ORDER_MARK.len() + 4
            && self.header.dialect.split(line).is_ok_and(|cells| self.header.is_repeated_in(&cells))
    }

    fn is_other_header(&self, line: &[u8]) -> bool {
        let Source::Column { place: Some(audio), .. } = self.audio else { return false };
        // A transcript can be the word "audio", but hardly beside another column's name.
        let mut others = (0..self.header.names.len()).filter(|&other| !is_named(&self.header.names[other], ""));
        others.any(|other| other != audio && self.header.differs_from(line, &[audio, other]))
    }
}

fn object(line: &[u8]) -> Result<Object> {
    serde_json::from_str(utf8(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line))?).map_err(json_error)
}

/// JSON lines, which have no header to say what fields there are.
struct Lines<'a> {
    path: &'a Path,
    text_path: PathBuf,
    progress: &'a Progress,
}

impl Lines<'_> {
    /// Whether `is_it` holds for a line of the first `chunks`.
    fn any(&self, chunks: u64, is_it: &mut dyn FnMut(&[u8]) -> bool) -> Result<bool> {
        let file = OpenFile::open(&self.text_path).map_err(|fault| fault.in_file(self.path))?;
        for number in 0..chunks.min(file.len().div_ceil(CHUNK)) {
            self.progress.advance(0)?;
            if Chunk::read(&file, number).map_err(|fault| fault.in_file(self.path))?.lines().any(|line| is_it(line.1)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn have_field(&self, name: &str, chunks: u64) -> Result<bool> {
        let key = memchr::memmem::Finder::new(name.split('.').next().unwrap_or(name));
        self.any(chunks, &mut |line| {
            key.find(line).is_some() && object(line).is_ok_and(|object| field(&object, name).is_some())
        })
    }

    /// The first row is in line `number`.
    fn field_names(&self, reading: &Reading, number: u64) -> Result<Vec<String>> {
        let (mut names, mut fault, mut seen, mut line_number) = (FieldNames::default(), None, 0, 0);
        self.any(u64::MAX, &mut |line| {
            line_number += 1;
            if line_number >= number && !line.trim_ascii().is_empty() {
                seen += 1;
                match object(line) {
                    Ok(object) => names.add(&object),
                    Err(cause) => _ = fault.get_or_insert(cause),
                }
            }
            seen == NAMING_LINES
        })?;
        let mut names = names.into_vec();
        if let Some(cause) = fault.filter(|_| names.is_empty()) {
            return Err(Error::line(self.path, number, cause));
        }
        for column in reading.columns.values().filter(|column| !column.is_empty()) {
            if !names.iter().any(|name| is_named(name, column)) && self.have_field(column, u64::MAX)? {
                names.push(column.clone());
            }
        }
        Ok(names)
    }
}
