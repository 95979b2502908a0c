//! What a command's `RECIPE` argument names: a section of either form, or a bare corpus.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::io::section::read_section;
use crate::io::{atomic, is_url, locate};
use crate::loader::{Blueprint, Corpus, Settings};
use crate::speech::{Recipe, SpeechBlueprint};
use crate::tensor::DType;

/// What a bare corpus is shown with, and what `init` writes.
const BATCH_SECONDS: f64 = 200.0;
/// A larger file is a corpus, and is not parsed to find that out.
const LARGEST_RECIPE: u64 = 1 << 20;

pub(super) enum Section {
    General(Box<Settings>),
    Speech(Box<Recipe>),
}

/// A pipe can be read only once, and so is taken for SeamlessM4T's form.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

fn keys_of(path: &Path, section: &str) -> Result<BTreeMap<String, IgnoredAny>> {
    read_section::<Option<_>>(path, section).map(|(keys, _)| keys.unwrap_or_default())
}

/// A recipe is named as YAML is, or has the section.
fn is_recipe(path: &Path, section: &str) -> bool {
    let is_yaml =
        path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() < LARGEST_RECIPE);
    is_yaml || is_stream(path) || (is_small && keys_of(path, section).is_ok())
}

impl Section {
    /// A corpus has no settings, and so is refused.
    pub(super) fn load_recipe(path: &Path, section: &str) -> Result<Self> {
        let advice = "`rankwise init DIR --data CORPUS` writes a recipe for a corpus";
        match Self::load(path, section) {
            Err(cause) if path.exists() && !is_recipe(path, section) => {
                Err(Error::invalid(format!("{cause}; {advice}")))
            }
            loaded => loaded,
        }
    }

    fn load(path: &Path, section: &str) -> Result<Self> {
        Ok(match !is_stream(path) && keys_of(path, section)?.contains_key("data") {
            true => Self::General(Settings::load(path, section)?.into()),
            false => Self::Speech(Recipe::load(path, section)?.into()),
        })
    }

    pub(super) fn load_or_corpus(path: &Path, section: &str) -> Result<Self> {
        if is_recipe(path, section) {
            return Self::load(path, section);
        }
        let mut settings = Settings::new(Corpus::new(path));
        settings.batch_seconds = Some(BATCH_SECONDS);
        Ok(Self::General(settings.into()))
    }

    pub(super) fn without_cache(mut self) -> Self {
        match &mut self {
            Self::General(settings) => settings.cache_dir = None,
            Self::Speech(recipe) => recipe.cache_dir = None,
        }
        self
    }

    pub(super) fn indexed_in(mut self, folder: PathBuf) -> Self {
        match &mut self {
            Self::General(settings) => settings.index_dir = Some(folder),
            Self::Speech(recipe) => recipe.index_dir = Some(folder),
        }
        self.without_cache()
    }

    pub(super) fn blueprint(self, dtype: Option<DType>) -> Result<Arc<dyn Blueprint>> {
        match (self, dtype) {
            (Self::Speech(recipe), _) => Ok(Arc::new(SpeechBlueprint(*recipe, dtype.unwrap_or(DType::F16)))),
            (Self::General(settings), None) => Ok(Arc::new(*settings)),
            (Self::General(_), Some(_)) => Err(Error::invalid(
                "in a section with `data`, each output has its own dtype; set it there, and leave out --dtype",
            )),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct WrittenRecipe {
    pub(super) recipe: PathBuf,
}

/// Writes a commented recipe for the user's own corpus.
pub(super) fn write_recipe(folder: &Path, data: &Path) -> Result<WrittenRecipe> {
    let recipe = folder.join("recipe.yaml");
    if recipe.exists() {
        return Err(Error::file(&recipe, "this exists already, and init overwrites nothing; name a new folder"));
    }
    let mut corpus = Corpus::new(data);
    corpus.map_paths(&mut locate)?;
    corpus.shards()?;
    // A JSON string is a YAML string too.
    let data =
        serde_json::to_string(&if is_url(data) { data.into() } else { locate(data)? }).map_err(Error::invalid)?;
    let text = include_str!("recipe.yaml").replace("BATCH_SECONDS", &BATCH_SECONDS.to_string()).replace("DATA", &data);
    std::fs::create_dir_all(folder).at("create", folder)?;
    atomic::write(&recipe, text.as_bytes()).map(|()| WrittenRecipe { recipe })
}
