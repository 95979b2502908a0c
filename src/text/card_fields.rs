//! What an asset card says.

use std::path::PathBuf;

use serde::Deserialize;

use super::hub::HubFile;

#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) enum TokenizerFile {
    Local(PathBuf),
    Hub(HubFile),
}

impl TokenizerFile {
    pub(super) fn on_hub(repository: &str, revision: &str, name: &str) -> Self {
        Self::Hub(HubFile { repository: repository.into(), revision: revision.into(), name: name.into() })
    }
}

impl From<String> for TokenizerFile {
    fn from(text: String) -> Self {
        match text.split_once("://") {
            None => Self::Local(text.into()),
            Some(("file", path)) => Self::Local(path.into()),
            Some(_) => HubFile::from_url(&text).map_or_else(|| Self::Local(text.into()), Self::Hub),
        }
    }
}

/// The fields that concern vocabularies. A card has many others.
#[derive(Default, Deserialize)]
pub(crate) struct Card {
    #[serde(skip)]
    pub(super) model: String,
    pub(super) base: Option<String>,
    pub(super) tokenizer: Option<TokenizerFile>,
    pub(super) langs: Option<Vec<String>>,
    pub(super) model_arch: Option<String>,
    pub(super) num_units: Option<u32>,
    pub(super) unit_langs: Option<Vec<String>>,
}
