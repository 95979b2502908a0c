//! Listing a bucket, page after page.

use std::io;
use std::path::Path;
use std::sync::Arc;

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use super::address::{Address, RESERVED};
use super::body::stamp;
use super::client::Client;
use crate::io::persist::{Failure, outage, persist};
use crate::io::stamp::Object;
use crate::io::storage::Storage;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::io) enum Depth {
    /// Only whether there is anything.
    Any,
    One,
    All,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Entry>,
    #[serde(default)]
    common_prefixes: Vec<Prefix>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    size: u64,
    #[serde(default)]
    e_tag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Prefix {
    prefix: String,
}

/// What is under `folder`, by its name from there. With `Depth::One`, the folder's own mark is left out.
pub(in crate::io) fn list(storage: &Storage, folder: &Arc<Path>, depth: Depth) -> io::Result<Vec<(String, Object)>> {
    let Address::S3 { bucket, key } = Address::parse(&folder.to_string_lossy())? else {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "a web server cannot be listed"));
    };
    let prefix = if key.is_empty() || key.ends_with('/') { key } else { key + "/" };
    let (client, address) = (Client::of(storage)?, Address::S3 { bucket, key: String::new() });
    let (mut found, mut token) = (Vec::new(), None::<String>);
    loop {
        let parameters = [
            token.as_deref().map(|token| ("continuation-token", token)),
            (depth == Depth::One).then_some(("delimiter", "/")),
            Some(("encoding-type", "url")),
            Some(("list-type", "2")),
            (depth == Depth::Any).then_some(("max-keys", "1")),
            Some(("prefix", &prefix)),
        ];
        let spelt = |(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED));
        let query = format!("?{}", parameters.into_iter().flatten().map(spelt).collect::<Vec<_>>().join("&"));
        let page: Page = persist(storage, folder, true, &mut |attempt| {
            let text = client.ask(storage, &address, &query, None, attempt)?.body_mut().read_to_vec();
            let text = text.map_err(|cause| outage(format!("the answer broke off: {cause}")))?;
            let page = quick_xml::de::from_reader(&text[..]);
            page.map_err(|_| {
                Failure::Doubtful(io::Error::other(
                    "the server's answer is not a bucket listing; check AWS_ENDPOINT_URL",
                ))
            })
        })?;
        let objects = page.contents.into_iter().map(|entry| (entry.key, Some(stamp(entry.size, &entry.e_tag))));
        for (key, object) in objects.chain(page.common_prefixes.into_iter().map(|folder| (folder.prefix, None))) {
            let key = match page.encoding_type {
                Some(_) => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(),
                None => key,
            };
            let name =
                key.strip_prefix(&prefix).map(|name| if object.is_none() { name.trim_end_matches('/') } else { name });
            found.extend(name.filter(|name| depth != Depth::One || !name.is_empty()).map(|name| (name.into(), object)));
        }
        match page.next_continuation_token {
            _ if !page.is_truncated || (depth == Depth::Any && !found.is_empty()) => return Ok(found),
            Some(next) if token.as_ref() != Some(&next) => token = Some(next),
            _ => return Err(io::Error::other("the server cuts its list short, and gives no way to go on")),
        }
    }
}
