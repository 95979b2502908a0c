//! Which manifests a recipe names.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::recipe::Recipe;
use crate::error::{Error, Result};
use crate::io;
use crate::io::text::read_text;
use crate::secrets::hidden;

/// A manifest's name as listed, with its extension, and its path.
pub(super) type Listed = (String, PathBuf);

/// The inline names, and then those of the list file.
pub(super) fn list_manifests(recipe: &Recipe) -> Result<Vec<Listed>> {
    let prefix = recipe.manifest_path_prefix.as_deref().unwrap_or(Path::new(""));
    let prefix = &if io::is_url(prefix) { io::locate_folder(prefix)? } else { prefix.into() };
    let (mut found, mut seen) = (Vec::<Listed>::new(), HashSet::new());
    let mut add = |candidates: &[&str]| {
        let names = candidates.iter().flat_map(|name| [name.to_string(), format!("{name}.tsv")]);
        let mut refusal = None;
        let mut is_there = |path: &Path| match io::metadata(path) {
            Err(cause) if io::is_url(path) && cause.kind() != ErrorKind::NotFound => {
                refusal = Some(Error::io("read", path, cause).to_string());
                false
            }
            found => found.is_ok_and(|file| file.kind == io::Kind::File),
        };
        match names.map(|name| (io::join(prefix, &name), hidden(&name).into_owned())).find(|(path, _)| is_there(path)) {
            Some((path, name)) if !seen.insert(path.clone()) => {
                Err(format!("{name:?} is listed twice; to give it more weight, use `mix: weights`"))
            }
            Some((path, name)) => {
                found.push((name, path));
                Ok(())
            }
            None => Err(refusal.unwrap_or_else(|| {
                format!(
                    "there is no manifest {}, with or without .tsv; check the name and manifest_path_prefix",
                    io::join(prefix, candidates[0]).display()
                )
            })),
        }
    };
    let inline = recipe.manifest_list.as_deref().unwrap_or_default();
    for name in inline.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        add(&[name]).map_err(|cause| Error::invalid(format!("manifest_list: {cause}")))?;
    }
    if let Some(path) = &recipe.manifest_list_path {
        for (line, text) in (1..).zip(read_text(path)?.lines()) {
            // A `#` inside a word is part of the name where such a file exists; upstream always cuts there.
            let (name, cut) = (without_comment(text), text.split('#').next().unwrap_or_default().trim());
            if !cut.is_empty() {
                add(&[name, cut]).map_err(|cause| Error::line(path, line, cause))?;
            }
        }
    }
    if found.is_empty() {
        return Err(Error::invalid("the recipe names no manifest; set manifest_list or manifest_list_path"));
    }
    Ok(found)
}

fn without_comment(line: &str) -> &str {
    let start = line.match_indices('#').map(|(at, _)| at).find(|&at| line[..at].ends_with(char::is_whitespace));
    line[..start.unwrap_or(line.len())].trim()
}
