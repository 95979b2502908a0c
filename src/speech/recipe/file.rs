//! Reading a section from a recipe's YAML file.

use std::fmt;
use std::path::Path;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::Recipe;
use crate::error::{Error, IoContext, Result};
use crate::format::text::{read_yaml_with, suggest};
use crate::text::Card;

impl Recipe {
    /// Reads `section` (such as `train_data`) of the YAML file at `path`. Other sections are not looked at.
    ///
    /// Relative paths in it are made absolute against the file's folder.
    pub fn load(path: impl AsRef<Path>, section: &str) -> Result<Self> {
        let path = path.as_ref();
        let (recipe, others) = read_yaml_with(path, Section(section))?;
        let Some(mut recipe) = recipe else {
            let nearest = suggest(section, others.iter().map(String::as_str));
            return Err(Error::file(path, format!("there is no section {section:?}{nearest}")));
        };
        recipe.validate().map_err(|cause| Error::file(path, format!("{section}: {cause}")))?;
        recipe.resolve_paths(std::path::absolute(path).at("read", path)?.parent().unwrap_or(Path::new("/")));
        Ok(recipe)
    }

    fn resolve_paths(&mut self, folder: &Path) {
        let text = &mut self.text_tokenization;
        let optional = [
            &mut self.manifest_list_path,
            &mut self.index_dir,
            &mut self.cache_dir,
            &mut text.model_dir,
            &mut text.spm_path,
        ];
        let others = [self.manifest_path_prefix.get_or_insert_default(), &mut self.audio.audio_root_dir];
        for path in optional.into_iter().flatten().chain(others) {
            let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
            *path = in_home.unwrap_or_else(|| folder.join(&path));
        }
        for model in [&mut text.from_model, &mut self.unit_tokenization.from_model].into_iter().flatten() {
            if !Card::is_published(model) {
                *model = folder.join(&model).to_string_lossy().into();
            }
        }
    }
}

/// Picks one section from the top level, and lists the others' names.
struct Section<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Section<'_> {
    type Value = (Option<Recipe>, Vec<String>);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Section<'_> {
    type Value = (Option<Recipe>, Vec<String>);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("sections such as train_data")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut sections: M) -> Result<Self::Value, M::Error> {
        let (mut recipe, mut others) = (None, Vec::new());
        while let Some(name) = sections.next_key::<String>()? {
            if name == self.0 {
                recipe = Some(sections.next_value()?);
            } else {
                sections.next_value::<IgnoredAny>()?;
                others.push(name);
            }
        }
        Ok((recipe, others))
    }
}
