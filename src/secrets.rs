//! Keeping a URL's password and signed query out of messages and files.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

/// What stands in a message for a query.
const HIDDEN: &str = "?…";
/// Parameters that grant access, in lower case: AWS's, Google's, CloudFront's, Azure's, and the usual tokens.
const GRANTS: [&str; 7] = ["x-amz-signature", "x-goog-signature", "signature", "sig", "token", "access_token", "jwt"];
/// Those that come with them, and differ each time that a URL is signed.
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
        self.user.is_some() || self.parameters().any(|(name, _)| GRANTS.contains(&&*name))
    }

    /// The parameters that may say which object is meant.
    pub(crate) fn unsigned_parameters(&self) -> Vec<&'a str> {
        let signs = |name: &str| {
            name.starts_with("x-amz-") || name.starts_with("x-goog-") || GRANTS.contains(&name) || TERMS.contains(&name)
        };
        self.parameters().filter(|(name, _)| !signs(name)).map(|(_, whole)| whole).collect()
    }
}

/// Where each URL in `text` starts and ends.
pub(crate) fn urls_in(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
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
    if done == 0 { text.into() } else { (safe + &text[done..]).into() }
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
    fn passwords_and_queries_are_hidden_wherever_they_stand() {
        for (text, safe) in [
            ("https://me:pw@host/a.wav?sig=1: it is empty", "https://host/a.wav?…: it is empty"),
            ("é \"HTTP://h/a?x=http://i?y\" and http://h/b@c", "é \"HTTP://h/a?…\" and http://h/b@c"),
            ("s3://bucket/a?.tar, éé://, and why?", "s3://bucket/a?.tar, éé://, and why?"),
        ] {
            assert_eq!((&*hidden(text), &*hidden(safe)), (safe, safe));
        }
        assert_eq!(hidden_path(Path::new("http://h/a b.wav?sig=1")), Path::new("http://h/a b.wav?…"));
    }
}
