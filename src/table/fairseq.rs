//! fairseq's wav2vec list: a folder, and then `path TAB samples` lines. Labels are beside it, and match by line.

use std::path::Path;

use serde_json::{Map, Value};

use super::listing::{Audio, Entry, Listing};
use super::origin::{Flaw, Origin, damaged, file_name};
use super::plain_text::PlainText;
use super::relative::RootSearch;
use crate::error::{Error, Result};

/// A line of one field and then one of a path and a count: no table with a header starts so.
pub(super) fn detects(path: &Path, first_object: Option<&Map<String, Value>>) -> bool {
    // What cannot be read is left for the format that takes the file to report.
    let start = if first_object.is_none() { read_start(path).unwrap_or_default() } else { String::new() };
    let mut lines = start.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().is_some_and(|root| !root.contains('\t')) && lines.next().and_then(split_row).is_some()
}

fn read_start(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(PlainText::open(path)?.next_block()?.unwrap_or_default()).into())
}

fn split_row(line: &str) -> Option<(&str, u64)> {
    let (path, samples) = line.split_once('\t')?;
    Some((path.trim(), samples.trim().parse().ok()?))
}

pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let path = listing.path().to_owned();
    let mut lines = read_lines(listing, &path)?;
    lines.retain(|(_, line)| !line.is_empty());
    let Some(((number, root), rows)) = lines.split_first() else { return Err(Error::file(&path, "it is empty")) };
    if root.contains('\t') {
        return Err(Error::line(&path, *number, "a wav2vec list starts with the folder of its audio, alone on a line"));
    }
    let (words, letters) = (read_labels(listing, "wrd", rows.len())?, read_labels(listing, "ltr", rows.len())?);
    let mut search = RootSearch::new(listing, &path, root);
    for (place, (number, line)) in rows.iter().enumerate() {
        listing.progress().advance(0)?;
        match entry(line, words.get(place), letters.get(place)) {
            Ok(entry) => search.push(listing, entry)?,
            Err(flaw) => flaw.report(listing, "", &path, *number)?,
        }
    }
    search.finish(listing)
}

fn read_lines(listing: &mut Listing, path: &Path) -> Result<Vec<(u64, String)>> {
    let mut lines = Vec::new();
    listing.each_line(path, &mut |_, number, line| {
        lines.push((number, line.trim_ascii().into()));
        Ok(())
    })?;
    Ok(lines)
}

/// One label for each row, or none if there is no such file. Only their count shows that they match, so it must.
fn read_labels(listing: &mut Listing, extension: &str, rows: usize) -> Result<Vec<String>> {
    let list = listing.path().to_owned();
    let is_packed = list.extension().is_some_and(|last| last.eq_ignore_ascii_case("gz"));
    let path = if is_packed { list.with_extension("") } else { list.clone() }.with_extension(extension);
    let mut lines = match read_lines(listing, &path) {
        Err(error) if error.is_not_found() && !path.is_symlink() => return Ok(Vec::new()),
        lines => lines?,
    };
    // A blank line is an empty label if the count needs it.
    while lines.len() > rows && lines.last().is_some_and(|(_, line)| line.is_empty()) {
        lines.pop();
    }
    let found = lines.len();
    if found > rows {
        lines.retain(|(_, line)| !line.is_empty());
    }
    if lines.len() != rows {
        let cause = format!("it has {found} lines for the {rows} rows of {}, and they match by line", file_name(&list));
        return Err(Error::file(&path, cause));
    }
    Ok(lines.into_iter().map(|(_, line)| line).collect())
}

/// The count of samples gives no duration, since the list does not state their rate.
fn entry(line: &str, words: Option<&String>, letters: Option<&String>) -> Result<Entry, Flaw> {
    let Some((cell, samples)) = split_row(line) else {
        return damaged("a row is a path, a tab and a count of samples");
    };
    let origin = Origin::located(cell)?;
    let id = match &origin.audio {
        Audio::File(path) => path.with_extension("").to_string_lossy().into_owned(),
        _ => cell.into(),
    };
    let mut entry = Entry::new(id, origin.audio);
    let text =
        words.cloned().or_else(|| letters.map(|letters| letters.replace(' ', "").replace('|', " ").trim().into()));
    entry.cells.extend(text.map(|text| ("text".into(), text.into())));
    entry.cells.extend(letters.map(|letters| ("ltr".into(), letters.as_str().into())));
    entry.cells.insert("samples".into(), samples.into());
    Ok(entry)
}
