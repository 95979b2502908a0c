//! The password and query of each URL that the user gave with either. They are kept here alone, and not in its path.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::secrets::WebUrl;

#[derive(Default)]
pub(super) struct Secrets(HashMap<PathBuf, (Option<String>, Option<String>)>);

impl Secrets {
    pub(super) fn keep(&mut self, bare: &Path, url: &WebUrl) {
        self.0.insert(bare.into(), (url.user.map(String::from), url.query.map(String::from)));
    }

    /// The URL to ask for: `path`, with the secrets of the nearest one above it.
    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    pub(super) fn added_to(&self, path: &Path) -> String {
        let text = path.to_string_lossy();
        let kept = path.ancestors().find_map(|above| self.0.get(above));
        match (WebUrl::parse(&text), kept) {
            (Some(url), Some((user, query))) if !url.has_secret() => {
                let user = user.as_ref().map_or(String::new(), |user| format!("{user}@"));
                let query = query.as_deref().or(url.query).map_or(String::new(), |query| format!("?{query}"));
                [url.scheme, &user, url.place, &query].concat()
            }
            _ => text.into_owned(),
        }
    }
}
