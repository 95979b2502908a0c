//! From a path to what a request names.

use std::io;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

use crate::secrets::WebUrl;

/// All that a signature spells out.
pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What is escaped already stays so.
const NEVER_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`').add(b'\\');

pub(super) enum Address {
    Web(Uri),
    S3 { bucket: String, key: String },
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidFilename, cause)
}

/// A manifest may say `../audio/a.wav`, and no server follows that.
fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl Address {
    pub(super) fn parse(url: &str) -> io::Result<Self> {
        if WebUrl::parse(url).is_some() {
            return web(url).map(Self::Web);
        }
        let Some((_, place)) = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3")) else {
            let cause = "only URLs that start with s3://, http:// or https:// are read";
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        };
        let (bucket, key) = place.split_once('/').unwrap_or((place, ""));
        // It becomes part of a host's name.
        match !bucket.is_empty() && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            true => Ok(Self::S3 { bucket: bucket.into(), key: without_dots(key) }),
            false => Err(invalid("it does not start with a bucket's name")),
        }
    }
}

pub(super) fn web(url: &str) -> io::Result<Uri> {
    let url = WebUrl::parse(url).ok_or_else(|| invalid("this is no http or https URL"))?;
    let (host, path) = url.place.split_once('/').unwrap_or((url.place, ""));
    let user = url.user.map_or(String::new(), |user| format!("{user}@"));
    let rest = without_dots(path) + &url.query.map_or(String::new(), |query| format!("?{query}"));
    let whole =
        format!("{}{user}{host}/{}", url.scheme.to_ascii_lowercase(), utf8_percent_encode(&rest, NEVER_IN_URLS));
    whole.parse().ok().filter(|_| !host.is_empty()).ok_or_else(|| invalid("this is not a sound URL"))
}

fn origin(uri: &Uri) -> (Option<&str>, Option<&str>, Option<u16>) {
    (uri.scheme_str(), uri.host(), uri.port_u16())
}

pub(super) fn is_same_server(first: &Uri, second: &Uri) -> bool {
    origin(first) == origin(second)
}

/// Where a redirect from `from` leads. Only a `location` on the same server keeps the password, and none the query.
pub(super) fn redirected(from: &Uri, location: &str) -> io::Result<Uri> {
    let (scheme, server) =
        (from.scheme_str().unwrap_or("https"), from.authority().map_or("", |server| server.as_str()));
    let location = location.split('#').next().unwrap_or(location);
    let to = web(&match location {
        _ if WebUrl::parse(location).is_some() => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{server}{location}"),
        _ => format!("{scheme}://{server}{}/../{location}", from.path()),
    })
    .map_err(|_| io::Error::other("the server redirects to something that is no URL"))?;
    match (scheme, to.scheme_str()) {
        ("https", Some("http")) => Err(io::Error::other("the server redirects from https to http")),
        _ => Ok(to),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_escaped_and_redirects_keep_no_secret_for_another_server() {
        let from = web("https://me:pw@host/a/./b/../é 1%20#.wav?sig=1").unwrap();
        assert_eq!(from, "https://me:pw@host/a/%C3%A9%201%20%23.wav?sig=1");
        for (location, to) in
            [("c.wav", "https://me:pw@host/a/c.wav"), ("/c?x", "https://me:pw@host/c?x"), ("//cdn/c", "https://cdn/c")]
        {
            assert_eq!(redirected(&from, location).unwrap(), to);
        }
        assert!(redirected(&from, "http://host/c").is_err() && Address::parse("s3://a@b:1/key").is_err());
    }
}
