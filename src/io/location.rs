//! Paths that may be URLs. Those travel as paths too, so that only this folder has to tell them apart.

use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use super::storage::Storage;
use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result};
use crate::secrets::WebUrl;

/// What comes before the `://`, where that could be a scheme.
fn scheme(path: &Path) -> Option<&[u8]> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let (scheme, rest) = bytes.split_at(bytes.iter().position(|byte| !byte.is_ascii_alphanumeric())?);
    (!scheme.is_empty() && rest.starts_with(b"://")).then_some(scheme)
}

/// Of any scheme, be it one that is read or not.
pub(crate) fn is_url(path: &Path) -> bool {
    scheme(path).is_some()
}

/// Python's `Path` turns `s3://bucket` into `s3:/bucket`.
pub(crate) fn mended(path: &Path) -> PathBuf {
    match path.to_str().and_then(|text| text.split_once(":/")) {
        Some((scheme @ ("s3" | "http" | "https"), rest)) if !rest.starts_with('/') => {
            format!("{scheme}://{rest}").into()
        }
        _ => path.into(),
    }
}

/// Whether it is a path, or a URL of a kind that is read.
pub(crate) fn is_read(path: &Path) -> bool {
    can_be_listed(path) || path.to_str().and_then(WebUrl::parse).is_some()
}

/// Folders and buckets can; a web server has no way to say what it holds.
pub(crate) fn can_be_listed(path: &Path) -> bool {
    scheme(path).is_none_or(|scheme| scheme.eq_ignore_ascii_case(b"s3"))
}

/// For what is to be written. A URL would be taken for a folder called `s3:`.
pub(crate) fn refuse_url(path: &Path) -> Result<()> {
    match is_url(&mended(path)) {
        true => Err(Error::file(path, "a URL can only be read; write to a folder, and copy that there")),
        false => Ok(()),
    }
}

pub(crate) fn is_relative(path: &Path) -> bool {
    path.is_relative() && !is_url(path)
}

/// `path` from `folder`, unless it is absolute or a URL. On a web server too, it is a file's name, with nothing escaped.
pub(crate) fn join(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    match path.as_ref() {
        url if is_url(url) => url.into(),
        path if can_be_listed(folder) || path.is_absolute() => folder.join(path),
        path => folder.join(path.to_string_lossy().replace('%', "%25").replace('?', "%3F")),
    }
}

/// A path that the user gave, as one that holds in any working folder and can be stored.
///
/// A URL loses its password and query. The current storage keeps those, and sends them with its requests.
pub(crate) fn locate(path: &Path) -> Result<PathBuf> {
    locate_as(path, |_| without_secrets(path))
}

/// The same for a folder, whose password and query are sent for all below it.
pub(crate) fn locate_folder(path: &Path) -> Result<PathBuf> {
    locate_as(path, |url| [url.scheme, url.place].concat().into())
}

fn locate_as(path: &Path, bare: impl Fn(&WebUrl) -> PathBuf) -> Result<PathBuf> {
    let Some(scheme) = scheme(path) else { return std::path::absolute(path).at("read", path) };
    let Some(url) = path.to_str().and_then(WebUrl::parse) else {
        return match scheme.eq_ignore_ascii_case(b"s3") {
            true => Ok(path.into()),
            false => Err(Error::file(path, "only URLs that start with s3://, http:// or https:// are read")),
        };
    };
    if url.user.is_none() && url.query.is_none_or(|query| query.starts_with(DIGESTED)) {
        return Ok(path.into());
    }
    let bare = bare(&url);
    Storage::with(|storage| storage.secrets.write().unwrap_or_else(PoisonError::into_inner).keep(&bare, &url));
    Ok(bare)
}

/// Starts what is left of a query that may say which object is meant.
const DIGESTED: &str = "#";

/// The same however a URL has been signed.
pub(super) fn without_secrets(path: &Path) -> PathBuf {
    let Some(url) = path.to_str().and_then(WebUrl::parse) else { return path.into() };
    let query = match (url.query, url.unsigned_parameters()) {
        (Some(query), _) if query.starts_with(DIGESTED) => format!("?{query}"),
        (_, parameters) if parameters.is_empty() => String::new(),
        (_, parameters) => format!("?{DIGESTED}{}", hex(&digest(parameters))),
    };
    [url.scheme, url.place, &query].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_the_same_however_it_is_signed_and_differs_by_its_other_parameters() {
        let located = |url: &str| locate(Path::new(url)).unwrap().display().to_string();
        assert_eq!(located("https://me:pw@host/a.tar?X-Amz-Date=1&X-Amz-Signature=2"), "https://host/a.tar");
        let first = located("http://host/get?id=1&sig=a");
        assert_eq!([&located("http://host/get?sig=b&id=1"), &located(&first)], [&first; 2]);
        assert!(first != located("http://host/get?id=2&sig=a") && !first.contains("id="));
        assert!(located("http://host/get?token=1") != located("http://host/get?token=2"));
        assert_eq!(join(Path::new("/root"), "s3://b/a?.wav"), Path::new("s3://b/a?.wav"));
        assert!(locate(Path::new("gs://bucket/a")).unwrap_err().to_string().contains("only URLs"));
    }
}
