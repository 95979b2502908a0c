//! Paths that stand for several: globs, `{000..127}`, `{a,b}`, `a::b`, and NeMo's spellings of braces.

use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};

const MOST_PATHS: usize = 1_000_000;
const MOST_BRACES: usize = 64;

pub(super) fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let is_scheme = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.starts_with("pipe:") || text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

pub(super) fn refuse_url(path: &Path) -> Result<()> {
    match is_url(path) {
        true if path.to_string_lossy().starts_with("pipe:") => Err(Error::file(path, "commands are never run")),
        true => Err(Error::file(path, "URLs are not read yet; copy the corpus to a folder, or mount it")),
        false => Ok(()),
    }
}

/// The patterns that `::` joins.
pub(super) fn joined(pattern: &Path) -> Vec<&Path> {
    pattern.to_str().map_or_else(|| vec![pattern], |text| text.split("::").map(Path::new).collect())
}

/// At least one path, each absolute and there. Ranges and lists keep their order, and a glob's matches are sorted.
pub(super) fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let absolute = |path: &Path| std::path::absolute(path).at("read", path);
    if pattern.exists() {
        return Ok(vec![absolute(pattern)?]);
    }
    let mut found = Vec::new();
    for part in joined(pattern) {
        refuse_url(part)?;
        // What is there is no pattern, whatever its name holds.
        let part = absolute(part)?;
        let base = part.ancestors().find(|base| base.exists()).unwrap_or(Path::new("/"));
        let Some(rest) = part.strip_prefix(base).ok().and_then(Path::to_str).filter(|rest| !rest.is_empty()) else {
            std::fs::metadata(&part).at("read", &part)?;
            found.push(part);
            continue;
        };
        for name in without_braces(rest).map_err(|cause| Error::file(&part, cause))? {
            let path = base.join(&name);
            match std::fs::metadata(&path).at("read", &path) {
                Ok(_) => found.push(path),
                Err(_) if name.contains(['*', '?', '[']) => found.extend(matches(base, &name)?),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(found)
}

fn matches(base: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let whole = base.join(name);
    let literal = base.to_str().map(glob::Pattern::escape).ok_or_else(|| Error::file(base, "its name is not UTF-8"))?;
    let all = glob::glob(&format!("{}/{name}", literal.trim_end_matches('/')));
    let all = all.map_err(|error| Error::file(&whole, error.msg))?.map(|path| {
        path.or_else(|error| {
            let folder = error.path().to_owned();
            Err(error.into()).at("list", &folder)
        })
    });
    let mut found = all.collect::<Result<Vec<_>>>()?;
    // As in a shell, hidden files are matched only by name. The crate's own option panics on names that are not UTF-8.
    let has_hidden = |path: &Path| path.iter().any(|part| part != ".." && part.as_encoded_bytes().starts_with(b"."));
    found.retain(|path| has_hidden(Path::new(name)) || !path.strip_prefix(base).is_ok_and(has_hidden));
    found.sort();
    if found.is_empty() { Err(Error::file(&whole, "nothing matches this pattern")) } else { Ok(found) }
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
