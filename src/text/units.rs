//! Discrete speech units.

use super::{Vocabulary, number_languages};
use crate::error::{Error, Result};

/// bos, pad, eos and unk come before the units.
const SPECIALS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum UnitLayout {
    /// After the units come the languages and a mask, twice; the second set is the one in use.
    Autoregressive,
    /// The v2 models have one set.
    NonAutoregressive,
}

pub(crate) struct UnitTokenizer {
    num_units: u32,
    pub(crate) vocabulary: Vocabulary,
}

impl UnitTokenizer {
    pub(crate) fn new(num_units: u32, languages: &[String], layout: UnitLayout) -> Result<Self> {
        if num_units == 0 {
            return Err(Error::mismatch("num_units", "at least 1", 0));
        }
        let set = languages.len() + 1;
        let first = SPECIALS + num_units as usize + if matches!(layout, UnitLayout::Autoregressive) { set } else { 0 };
        let langs = number_languages(languages, first)?;
        let vocabulary = Vocabulary { size: first + set, bos_idx: Some(0), pad_idx: 1, eos_idx: 2, unk_idx: 3, langs };
        Ok(Self { num_units, vocabulary })
    }

    pub(crate) fn prefix(&self, language: &str) -> Result<Vec<i64>> {
        self.vocabulary.prefix("unit", language)
    }

    /// Appends the ids of the space-separated `units`, and eos.
    pub(crate) fn encode(&self, units: &str, ids: &mut Vec<i64>) -> Result<()> {
        ids.reserve(units.len() / 2 + 2);
        for unit in units.split_ascii_whitespace() {
            match unit.parse::<u32>() {
                Ok(number) if number < self.num_units => ids.push(i64::from(number) + SPECIALS as i64),
                _ => {
                    let shown: String = unit.chars().take(40).collect();
                    return Err(Error::invalid(format!("{shown:?} is no unit from 0 to {}", self.num_units - 1)));
                }
            }
        }
        ids.push(self.vocabulary.eos_idx);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokenizer(layout: UnitLayout) -> UnitTokenizer {
        UnitTokenizer::new(100, &["eng", "deu", "fra"].map(String::from), layout).unwrap()
    }

    #[test]
    fn both_layouts_have_seamless_ids() {
        for (layout, size, first) in [(UnitLayout::Autoregressive, 112, 108), (UnitLayout::NonAutoregressive, 108, 104)]
        {
            let tokenizer = tokenizer(layout);
            let mut ids = tokenizer.prefix("deu").unwrap();
            tokenizer.encode(" 0  99 ", &mut ids).unwrap();
            assert_eq!((tokenizer.vocabulary.size, ids), (size, vec![2, first + 1, 4, 103, 2]));
        }
    }

    #[test]
    fn what_is_outside_the_vocabulary_is_refused() {
        let tokenizer = tokenizer(UnitLayout::Autoregressive);
        for units in ["100", "-2", "1.5", "1,2", "99999999999"] {
            assert!(tokenizer.encode(units, &mut Vec::new()).unwrap_err().to_string().contains(units));
        }
        assert!(tokenizer.prefix("en").unwrap_err().to_string().ends_with("the nearest known one is \"eng\""));
        assert!(UnitTokenizer::new(9, &["eng", "eng"].map(String::from), UnitLayout::Autoregressive).is_err());
    }
}
