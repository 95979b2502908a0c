//! Keeping a URL's password and signed query out of messages and files.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// What stands in a message for a query.
const HIDDEN: &str = "?…";
/// Parameters that grant access, in lower case: AWS's, Google's, CloudFront's and Azure's.
const SIGNATURES: [&str; 4] = ["x-amz-signature", "x-goog-signature", "signature", "sig"];
/// These do too, but may also be all that says which object is meant.
const TOKENS: [&str; 3] = ["token", "access_token", "jwt"];
/// Those that come with a signature, and differ each time that a URL is signed.
const TERMS: [&str; 17] = [
    "expires",
    "policy",
    "key-pair-id",
    "awsaccesskeyid",
    "googleaccessid",
    "se",
    "st",
    "sp",
    "spr",
    "sr",
    "sv",
    "skoid",
    "sktid",
    "skt",
    "ske",
    "sks",
    "skv",
];

/// An `http` or `https` URL. In an `s3` one, `?` and `@` are letters of the key.
pub(crate) struct WebUrl<'a> {
    /// With its `://`.
    pub(crate) scheme: &'a str,
    pub(crate) user: Option<&'a str>,
    /// The host and the path.
    pub(crate) place: &'a str,
    pub(crate) query: Option<&'a str>,
}

impl<'a> WebUrl<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let is_start = |scheme: &&str| text.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
        let (scheme, rest) = text.split_at(["http://", "https://"].into_iter().find(is_start)?.len());
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let user = rest.split('/').next()?.rsplit_once('@').map(|(user, _)| user);
        Some(Self { scheme, user, place: &rest[user.map_or(0, |user| user.len() + 1)..], query })
    }

    /// Each parameter's name in lower case, and all of it.
    fn parameters(&self) -> impl Iterator<Item = (String, &'a str)> {
        let named = |whole: &'a str| (whole.split('=').next().unwrap_or(whole).to_ascii_lowercase(), whole);
        self.query.into_iter().flat_map(|query| query.split('&')).map(named)
    }

    pub(crate) fn has_secret(&self) -> bool {
        self.user.is_some() || self.parameters().any(|(name, _)| grants_access(&name))
    }

    /// The parameters that may say which object is meant.
    pub(crate) fn unsigned_parameters(&self) -> Vec<&'a str> {
        let is_signed = self.parameters().any(|(name, _)| SIGNATURES.contains(&&*name));
        let signs = |name: &str| {
            name.starts_with("x-amz-")
                || name.starts_with("x-goog-")
                || SIGNATURES.contains(&name)
                || TERMS.contains(&name)
        };
        self.parameters().filter(|(name, _)| !(is_signed && signs(name))).map(|(_, whole)| whole).collect()
    }
}

fn grants_access(parameter: &str) -> bool {
    SIGNATURES.iter().chain(&TOKENS).any(|name| name.eq_ignore_ascii_case(parameter))
}

/// Where each query starts that grants access, even if its URL has spaces or is escaped.
fn signed_queries(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices('?').filter_map(|(start, _)| {
        let query = text[start + 1..].split(|end: char| end.is_whitespace() || "\"?".contains(end)).next()?;
        // Go's JSON escapes an ampersand.
        let mut names = query.split('&').flat_map(|part| part.split("\\u0026")).filter_map(|part| part.split_once('='));
        names.any(|(name, _)| grants_access(name)).then_some(start..start + 1 + query.len())
    })
}

/// Whether `text` has a URL with a password or a signed query.
pub(crate) fn holds_secret(text: &str) -> bool {
    let text = text.replace("\\/", "/");
    let has_password = |place: Range<usize>| {
        WebUrl::parse(&text[place]).and_then(|url| url.user).is_some_and(|user| user.contains(':'))
    };
    urls_in(&text).any(has_password)
        || text.lines().any(|line| line.contains("://") && signed_queries(line).next().is_some())
}

/// Where each URL in `text` starts and ends.
fn urls_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    text.match_indices("://").filter_map(move |(mark, _)| {
        let starts = [mark.saturating_sub(4), mark.saturating_sub(5)];
        let start = starts.into_iter().find(|&at| at >= done && text.get(at..).and_then(WebUrl::parse).is_some())?;
        done = text[start..].find(|end: char| end.is_whitespace() || end == '"').map_or(text.len(), |len| start + len);
        Some(start..done)
    })
}

/// `text` with no password and no query in any URL.
pub(crate) fn hidden(text: &str) -> Cow<'_, str> {
    let (mut safe, mut done) = (String::new(), 0);
    for place in urls_in(text) {
        // What ends a clause is no part of the URL.
        let whole = text[place.clone()].trim_end_matches([':', ';', ',', ')']);
        if let Some(url) = WebUrl::parse(whole).filter(|url| url.user.is_some() || url.query.is_some()) {
            safe.extend([&text[done..place.start], url.scheme, url.place, url.query.map_or("", |_| HIDDEN)]);
            done = place.start + whole.len();
        }
    }
    let mut safe: Cow<str> = if done == 0 { text.into() } else { (safe + &text[done..]).into() };
    for query in signed_queries(&safe).collect::<Vec<_>>().into_iter().rev() {
        safe.to_mut().replace_range(query, HIDDEN);
    }
    safe
}

/// The same for a path, which may hold spaces.
pub(crate) fn hidden_path(path: &Path) -> PathBuf {
    match path.to_str().and_then(WebUrl::parse) {
        Some(url) => [url.scheme, url.place, url.query.map_or("", |_| HIDDEN)].concat().into(),
        None => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_a_manifest_spells_its_url() {
        for signed in [r"http:\/\/h\/a?Signature=1", "http://h/a b?v=1\\u0026sig=2", r"https:\/\/me:pw@h\/a"] {
            assert!(holds_secret(signed), "{signed}");
        }
        assert!(!holds_secret("https://h/watch?v=1&design=2\nwhy?token=3"));
    }

    #[test]
    fn passwords_and_queries_are_hidden_wherever_they_stand() {
        for (text, safe) in [
            ("https://me:pw@host/a.wav?sig=1: it is empty", "https://host/a.wav?…: it is empty"),
            ("é \"HTTP://h/a?x=http://i?y\" and http://h/b@c", "é \"HTTP://h/a?…\" and http://h/b@c"),
            ("\"http://h/a b.wav?v=1&sig=2\" is empty", "\"http://h/a b.wav?…\" is empty"),
            ("s3://bucket/a?.tar, éé://, and why?", "s3://bucket/a?.tar, éé://, and why?"),
        ] {
            assert_eq!((&*hidden(text), &*hidden(safe)), (safe, safe));
        }
        assert_eq!(hidden_path(Path::new("http://h/a b.wav?sig=1")), Path::new("http://h/a b.wav?…"));
    }
}
