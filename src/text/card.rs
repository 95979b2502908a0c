//! fairseq2's asset cards: YAML in which a field that is absent or null is looked up along the `base` chain.

use std::path::{Path, PathBuf};

use super::card_fields::{Card, TokenizerFile};
use super::{TextLayout, TextTokenizer, UnitLayout, UnitTokenizer, published};
use crate::error::{Error, Result};
use crate::io;
use crate::io::text::{read_yaml, suggest};
use crate::progress::Progress;

const LONGEST_CHAIN: usize = 32;

impl Card {
    pub(crate) fn is_published(name: &str) -> bool {
        published::NAMES.contains(&name)
    }

    /// `model` is a published model's name or a card's path. A base is a card beside it, or else a published one.
    pub(crate) fn resolve(model: &str) -> Result<Self> {
        let (mut card, mut folder) = Self::find(model, Path::new(""))?;
        for _ in 0..LONGEST_CHAIN {
            let Some(name) = card.base.take() else { return Ok(Self { model: model.into(), ..card }) };
            let beside =
                folder.as_ref().map(|folder| folder.join(format!("{name}.yaml"))).filter(|path| io::is_file(path));
            let base;
            (base, folder) = match beside {
                Some(path) => Self::read(&path)?,
                None => Self::find(&name, folder.as_deref().unwrap_or(Path::new("")))?,
            };
            card = Self {
                tokenizer: card.tokenizer.or(base.tokenizer),
                langs: card.langs.or(base.langs),
                model_arch: card.model_arch.or(base.model_arch),
                num_units: card.num_units.or(base.num_units),
                unit_langs: card.unit_langs.or(base.unit_langs),
                ..base
            };
        }
        Err(Error::file(Path::new(model), "its chain of bases never ends; check each card's `base` for a loop"))
    }

    /// A card, and its folder if it is a file.
    fn find(name: &str, folder: &Path) -> Result<(Self, Option<PathBuf>)> {
        let path = io::join(folder, name);
        match published::card(name) {
            Some(card) => Ok((card, None)),
            None if io::exists(&path) => Self::read(&path),
            None => {
                let nearest = suggest(name.rsplit('/').next().unwrap_or(name), published::NAMES);
                Err(Error::file(&path, format!("this is neither a card file nor a published model{nearest}")))
            }
        }
    }

    fn read(path: &Path) -> Result<(Self, Option<PathBuf>)> {
        let (mut card, folder) = (read_yaml::<Self>(path)?, path.parent().unwrap_or(Path::new("")));
        if let Some(TokenizerFile::Local(file)) = &mut card.tokenizer {
            *file = io::join(folder, &file);
        }
        Ok((card, Some(folder.into())))
    }

    fn required<'a, T>(&self, name: &str, field: &'a Option<T>) -> Result<&'a T> {
        let missing = || Error::file(Path::new(&self.model), format!("neither this card nor its bases give `{name}`"));
        field.as_ref().ok_or_else(missing)
    }

    /// With a `model_dir`, a file on the hub is taken from there.
    pub(crate) fn text_tokenizer(&self, model_dir: Option<&Path>, progress: &Progress) -> Result<TextTokenizer> {
        let languages = self.required("langs", &self.langs)?;
        let path = match (self.required("tokenizer", &self.tokenizer)?, model_dir) {
            (TokenizerFile::Local(path), _) => path.clone(),
            (TokenizerFile::Hub(file), Some(folder)) => folder.join(&file.name),
            (TokenizerFile::Hub(file), None) => file.fetch(progress)?,
        };
        TextTokenizer::open(&path, languages, TextLayout::Nllb)
    }

    pub(crate) fn unit_tokenizer(&self) -> Result<UnitTokenizer> {
        let layout = match self.required("model_arch", &self.model_arch)?.ends_with("_v2") {
            true => UnitLayout::NonAutoregressive,
            false => UnitLayout::Autoregressive,
        };
        let languages = self.required("unit_langs", &self.unit_langs)?;
        UnitTokenizer::new(*self.required("num_units", &self.num_units)?, languages, layout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn published_models_have_their_known_ids() {
        for (model, size, english, text_place) in [
            ("seamlessM4T_large", 10_082, 10_051, 21),
            ("seamlessM4T_medium", 10_082, 10_051, 46),
            ("seamlessM4T_v2_large", 10_043, 10_012, 21),
        ] {
            let card = Card::resolve(model).unwrap();
            let units = card.unit_tokenizer().unwrap();
            assert_eq!((units.vocabulary.size, units.prefix("eng").unwrap()[1]), (size, english));
            assert_eq!(card.langs.unwrap()[text_place], "eng");
        }
    }

    #[test]
    fn null_fields_come_from_the_bases() {
        let folder = tempfile::tempdir().unwrap();
        let resolve = |name: &str, text: &str| {
            let path = folder.path().join(name);
            std::fs::write(&path, text).unwrap();
            Card::resolve(path.to_str().unwrap())
        };
        resolve("middle.yaml", "base: seamlessM4T_v2_large\nunit_langs: [no, eng]\nnum_units: 7").unwrap();
        let card = resolve("top.yaml", "base: middle\nnum_units: 10\nunit_langs: null\ncheckpoint: x").unwrap();
        assert_eq!(card.unit_tokenizer().unwrap().prefix("no").unwrap(), [2, 14]);
        assert_eq!(card.langs.unwrap().len(), 98);

        let error = |name, text| resolve(name, text).and_then(|card| card.unit_tokenizer()).err().unwrap().to_string();
        assert!(error("loop.yaml", "base: loop").contains("never ends"));
        assert!(error("typo.yaml", "base: seamlessM4T_lage").contains("\"seamlessM4T_large\""));
        assert!(error("bare.yaml", "num_units: 3").contains("`model_arch`"));
        assert!(error("bad.yaml", "base: middle\nnum_units: many").contains("bad.yaml:2:"));
    }
}
