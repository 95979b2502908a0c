//! Paths that stand for several: globs, `{000..127}`, `{a,b}`, `a::b`, and NeMo's spellings of braces.

use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};
use crate::io::{self, Kind, map_reads};

const MOST_PATHS: usize = 1_000_000;
const MOST_BRACES: usize = 64;
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// A bucket is asked for a list, and not for each of more names than this.
const MOST_ASKED_FOR: usize = 100;

pub(super) fn is_command(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"pipe:")
}

/// As [`io::locate`].
fn locate(path: &Path) -> Result<PathBuf> {
    match is_command(path) {
        true => Err(Error::file(path, "commands are never run; name the files or URLs that the command reads")),
        false => io::locate(path),
    }
}

/// The patterns that `::` joins. Those of an IPv6 address join nothing.
pub(super) fn joined(pattern: &Path) -> Vec<&Path> {
    let text = pattern.to_str().filter(|text| !text.contains("://["));
    text.map_or_else(|| vec![pattern], |text| text.split("::").map(Path::new).collect())
}

/// At least one path, each absolute and there. Ranges and lists keep their order, and a glob's matches are sorted.
pub(super) fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    if !io::is_url(pattern) && io::exists(pattern) {
        return Ok(vec![locate(pattern)?]);
    }
    let mut found = Vec::new();
    for part in joined(pattern) {
        if let Some(url) = part.to_str().filter(|_| io::is_url(part)) {
            found.extend(expand_url(url)?);
            continue;
        }
        // What is there is no pattern, whatever its name holds.
        let part = locate(part)?;
        let base = part.ancestors().find(|base| io::exists(base)).unwrap_or(Path::new("/"));
        let Some(rest) = part.strip_prefix(base).ok().and_then(Path::to_str).filter(|rest| !rest.is_empty()) else {
            io::metadata(&part).at("read", &part)?;
            found.push(part);
            continue;
        };
        let names = without_braces(rest).map_err(|cause| Error::file(&part, cause))?;
        let one = |number: usize| {
            let (name, path) = (&names[number], base.join(&names[number]));
            match io::metadata(&path).at("read", &path) {
                Ok(_) => Ok(vec![path]),
                Err(_) if name.contains(WILDCARDS) => matches(base, name),
                Err(error) => Err(error),
            }
        };
        found.extend(map_reads((1, 1), names.len(), one)?.concat());
    }
    Ok(found)
}

fn expand_url(url: &str) -> Result<Vec<PathBuf>> {
    let can_be_listed = io::can_be_listed(url.as_ref());
    let (place, query) = url.split_at(url.find('?').filter(|_| !can_be_listed).unwrap_or(url.len()));
    let names = without_braces(place).map_err(|cause| Error::file(url.as_ref(), cause))?;
    let paths = names.iter().map(|name| locate(format!("{name}{query}").as_ref())).collect::<Result<Vec<_>>>()?;
    if let Some(folder) = paths[0].parent().filter(|folder| paths.len() > MOST_ASKED_FOR && io::is_url(folder)) {
        // The user may have no right to list.
        let _ = io::list(folder);
    }
    let one = |number: usize| {
        let (name, path) = (&names[number], &paths[number]);
        let base = name.find(WILDCARDS).and_then(|wildcard| name[..wildcard].rfind('/'));
        match (io::metadata(path).at("read", path), base.map(|end| (Path::new(&name[..end]), &name[end + 1..]))) {
            (Ok(_), _) => Ok(vec![path.clone()]),
            (Err(_), Some((base, rest))) if can_be_listed && io::is_url(base) => matches(base, rest),
            (Err(error), Some(_)) if name.contains('*') && error.is_not_found() => Err(Error::file(
                path,
                "only a bucket can be searched; name the shards by a range, as in {000..127}.tar",
            )),
            (Err(error), _) => Err(error),
        }
    };
    Ok(map_reads((1, 1), paths.len(), one)?.concat())
}

/// The glob crate's own walk would take an outage for a file that is not there.
fn walk(path: PathBuf, parts: &[&str], above: &mut Vec<[u64; 2]>, found: &mut Vec<PathBuf>) -> Result<()> {
    let Ok(metadata) = io::metadata(&path) else {
        // A link that leads nowhere is a shard that is missing, and opening it says so.
        found.extend((parts.is_empty() && path.is_symlink()).then_some(path));
        return Ok(());
    };
    let [part, rest @ ..] = parts else {
        found.push(path);
        return Ok(());
    };
    if metadata.kind != Kind::Folder || (*part == "**" && above.contains(&metadata.identity)) {
        return Ok(());
    }
    if !part.contains(WILDCARDS) {
        return walk(if part.is_empty() { path } else { path.join(part) }, rest, above, found);
    }
    let mut names = io::list(&path)?;
    if *part == "**" {
        walk(path.clone(), rest, &mut Vec::new(), found)?;
        above.push(metadata.identity);
        names.retain(|(_, kind)| *kind != Kind::File);
        names.iter().try_for_each(|(name, _)| walk(path.join(name), parts, above, found))?;
        above.pop();
        return Ok(());
    }
    let pattern = glob::Pattern::new(part).map_err(|error| Error::file(&path.join(part), error.msg))?;
    names.retain(|(name, _)| name.to_str().is_some_and(|name| pattern.matches(name)));
    names.iter().try_for_each(|(name, _)| walk(path.join(name), rest, above, found))
}

fn matches(base: &Path, name: &str) -> Result<Vec<PathBuf>> {
    if io::is_url(base) && name.contains('/') {
        io::list_tree(base)?;
    }
    let mut found = Vec::new();
    walk(base.into(), &name.split('/').collect::<Vec<_>>(), &mut Vec::new(), &mut found)?;
    // As in a shell, hidden files are matched only by name.
    let has_hidden = |path: &Path| path.iter().any(|part| part != ".." && part.as_encoded_bytes().starts_with(b"."));
    found.retain(|path| has_hidden(Path::new(name)) || !path.strip_prefix(base).is_ok_and(has_hidden));
    found.sort();
    found.dedup();
    if found.is_empty() { Err(Error::file(&base.join(name), "nothing matches this pattern")) } else { Ok(found) }
}

fn without_braces(pattern: &str) -> Result<Vec<String>> {
    let pattern = pattern.replace("_OP_", "{").replace("_CL_", "}");
    if pattern.len() > 1 << 20 || pattern.matches(['{', '(', '[', '<']).count() > MOST_BRACES {
        return Err(Error::invalid("this pattern is too long"));
    }
    let (mut done, mut waiting) = (Vec::new(), vec![pattern]);
    while let Some(text) = waiting.pop() {
        let Some((before, choices, after)) = first_group(&text)? else {
            done.push(text);
            continue;
        };
        if done.len() + waiting.len() + choices.len() > MOST_PATHS {
            return Err(too_many());
        }
        waiting.extend(choices.iter().rev().map(|choice| format!("{before}{choice}{after}")));
    }
    Ok(done)
}

fn too_many() -> Error {
    Error::invalid(format!("this pattern stands for over {MOST_PATHS} paths"))
}

/// What is before the first range or list, what that stands for, and what is after it.
fn first_group(text: &str) -> Result<Option<(&str, Vec<String>, &str)>> {
    for (open, mark) in text.match_indices(['{', '(', '[', '<']) {
        let (before, rest) = (&text[..open], &text[open + 1..]);
        if let Some((inside, after)) = rest.split_once(['}', ')', ']', '>'])
            && let Some(numbers) = range(inside)?
        {
            return Ok(Some((before, numbers, after)));
        }
        if mark == "{"
            && let Some((choices, after)) = list(rest)
        {
            return Ok(Some((before, choices, after)));
        }
    }
    Ok(None)
}

/// Both ends count, and a leading zero keeps the width.
fn range(inside: &str) -> Result<Option<Vec<String>>> {
    let Some((first, last)) = inside.split_once("..") else { return Ok(None) };
    let (Ok(from), Ok(to)) = (first.parse::<u64>(), last.parse::<u64>()) else { return Ok(None) };
    if from.abs_diff(to) >= MOST_PATHS as u64 {
        return Err(too_many());
    }
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { first.len().max(last.len()).min(255) } else { 0 };
    let numbers = (0..=from.abs_diff(to)).map(|step| if from <= to { from + step } else { from - step });
    Ok(Some(numbers.map(|number| format!("{number:0width$}")).collect()))
}

/// The choices up to the brace that closes a list, and what follows it.
fn list(text: &str) -> Option<(Vec<String>, &str)> {
    let (mut choices, mut start, mut depth) = (Vec::new(), 0, 0);
    for (place, mark) in text.match_indices(['{', '}', ',']) {
        match (mark, depth) {
            ("{", _) => depth += 1,
            ("}", 1..) => depth -= 1,
            (_, 0) => {
                choices.push(text[start..place].into());
                start = place + 1;
                if mark == "}" {
                    return (choices.len() > 1).then(|| (choices, &text[start..]));
                }
            }
            _ => {}
        }
    }
    None
}
