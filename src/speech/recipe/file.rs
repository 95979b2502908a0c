//! Reading a section from a recipe's YAML file.

use std::path::Path;

use super::Recipe;
use crate::error::{Error, Result};
use crate::io::keys::resolve_path;
use crate::io::section::{advise_on_keys, read_section};
use crate::text::Card;

#[derive(serde::Deserialize)]
struct SpeltList {
    manifest_list: String,
}

impl Recipe {
    /// Reads `section` (such as `train_data`) of the YAML file at `path`. Other sections are not looked at.
    ///
    /// Relative paths in it are made absolute against the file's folder.
    pub fn load(path: impl AsRef<Path>, section: &str) -> Result<Self> {
        let advice = "a section with `data` is not a SeamlessM4T recipe, so load it with `Loader.from_recipe`";
        let (mut recipe, folder) =
            read_section::<Self>(path.as_ref(), section).map_err(|error| advise_on_keys(error, &["data"], advice))?;
        if recipe.manifest_list.as_ref().is_some_and(|name| name.parse::<f64>().is_ok()) {
            // A name such as 2024.10 keeps its spelling only where nothing but a string is asked for.
            let spelt = read_section::<SpeltList>(path.as_ref(), section).map(|(spelt, _)| spelt.manifest_list);
            recipe.manifest_list = spelt.ok().or(recipe.manifest_list);
        }
        let checked = recipe.validate().and_then(|()| recipe.resolve_paths(&folder));
        checked.map(|()| recipe).map_err(|cause| Error::file(path.as_ref(), format!("{section}: {cause}")))
    }

    fn resolve_paths(&mut self, folder: &Path) -> Result<()> {
        let text = &mut self.text_tokenization;
        let optional = [&mut self.manifest_list_path, &mut text.model_dir, &mut text.spm_path];
        let others = [self.manifest_path_prefix.get_or_insert_default(), &mut self.audio.audio_root_dir];
        for path in optional.into_iter().flatten().chain(others) {
            // A file that is not there is an error if it is ever opened, and a placeholder for another is harmless.
            *path = resolve_path(folder, path).unwrap_or_else(|_| crate::io::join(folder, &path));
        }
        for path in [&mut self.index_dir, &mut self.cache_dir].into_iter().flatten() {
            *path = resolve_path(folder, path)?;
        }
        for model in [&mut text.from_model, &mut self.unit_tokenization.from_model].into_iter().flatten() {
            if !Card::is_published(model) {
                *model = folder.join(&model).to_string_lossy().into();
            }
        }
        Ok(())
    }
}
