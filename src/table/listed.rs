//! The rows of a listing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::columns::Columns;
use super::entry::Line;
use super::fields::Fields;
use super::header::is_named;
use super::listing::{Format, find_or_list, slot_in};
use super::mapping::{ByName, Mapping};
use super::opened::{Opening, Table};
use super::reading::Reading;
use super::row::{Row, RowParser, json_error};
use crate::error::{Error, Result, warn};

struct Parser {
    shard: PathBuf,
    unpacked: Option<PathBuf>,
    mapping: Mapping,
    denies_duration: bool,
}

/// The shards of one corpus share `has_warned`.
pub(super) fn open(
    (name, path): (&str, &Path),
    format: &Format,
    reading: &Reading,
    opening: &Opening,
    has_warned: &AtomicBool,
) -> Result<Table> {
    let (note, shelf) = find_or_list(path, format, reading, opening)?;
    let mut names = note.cell_names;
    for own in ["id", "audio"] {
        if note.has_rows && !names.iter().any(|name| is_named(name, own)) {
            names.push(own.into());
        }
    }
    // The listing has dealt with that.
    let mut for_cells = reading.clone();
    for_cells.columns.remove("audio");
    let columns = Columns { names: &names, reading: &for_cells, is_metadata: false };
    let by_name = match (format.has_any_columns, note.has_files) {
        (true, true) => ByName::AllButId,
        (true, false) => ByName::DurationAndChannel,
        (false, _) => ByName::None,
    };
    let mapping = Mapping::new(&columns, &opening.cells, by_name).map_err(|cause| Error::file(path, cause))?;
    if let Some(cause) = mapping.expect_no_other_span(&names).err().filter(|_| !note.has_windows) {
        // Rows that point to files are a manifest's. A row that brings its own audio has mostly been cut already.
        if format.has_any_columns && note.has_files {
            return Err(Error::file(path, cause));
        } else if !has_warned.swap(true, Relaxed) {
            warn(format_args!("{}: each row gets all of its audio: {cause}", path.display()));
        }
    }
    // Beside a clip, that may as well be a broadcaster's name.
    let has_channel = format.name == "folder" && columns.has(&["channel"]) && !reading.states("channel");
    if has_channel && !has_warned.swap(true, Relaxed) {
        warn(format_args!(
            "{}: each row gets all channels, though there is a field \"channel\"; `columns: {{channel: channel}}` \
             follows it, and `columns: {{channel: \"\"}}` ignores it",
            path.display()
        ));
    }
    let is_own = |cell: &String| ["id", "audio", "offset", "duration", "channel"].contains(&cell.as_str());
    let has_cells =
        mapping.has_cells().into_iter().zip(&opening.cells).map(|(has, cell)| has || is_own(cell)).collect();
    let unpacked = note.unpacked.map(|name| crate::io::join(&shelf, name));
    let parser =
        Parser { shard: path.into(), unpacked: unpacked.clone(), mapping, denies_duration: reading.denies("duration") };
    let mut table = Table::new(name, path, &shelf.join(note.lines), Arc::new(parser))?;
    table.unpacked = unpacked;
    table.root = reading.root.clone().unwrap_or_else(|| note.folder.into());
    (table.identity, table.cell_names, table.has_cells) =
        (reading.identity(format.name), columns.cell_names(), has_cells);
    Ok(table)
}

/// Copies the shard's listing into a portable index, if that needs it.
pub(super) fn publish(
    folder: &Path,
    path: &Path,
    format: &Format,
    reading: &Reading,
    opening: &Opening,
) -> Result<Option<PathBuf>> {
    let Some(slot) = slot_in(folder, path, format, reading, opening) else { return Ok(None) };
    let (note, shelf) = find_or_list(path, format, reading, opening)?;
    slot.publish(&note, &shelf).map(Some)
}

impl RowParser for Parser {
    fn row<'a>(&'a self, line: &'a [u8], root: &Path) -> Result<Row<'a>> {
        let mut line: Line = serde_json::from_slice(line).map_err(json_error)?;
        let clip = line.clip(root, &self.shard, self.unpacked.as_deref())?;
        let mut cells = std::mem::take(&mut line.cells);
        cells.entry("id").or_insert_with(|| line.id.as_str().into());
        cells.entry("audio").or_insert_with(|| line.path().into());
        let duration = line.duration.filter(|_| !self.denies_duration);
        self.mapping.row(&Fields::Named(cells), line.id.into(), Ok(clip), duration)
    }
}
