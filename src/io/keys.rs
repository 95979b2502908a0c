//! The values of a recipe's keys, as people write them.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{Deserialize, Deserializer, Error as _, Unexpected, Visitor};

use crate::error::{Error, Result};

pub(crate) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// A whole number, which may be written as `1e4`.
pub(crate) fn count<'de, D: Deserializer<'de>, T: TryFrom<u64>>(value: D) -> Result<Option<T>, D::Error> {
    let fit = |Count(count)| T::try_from(count).map_err(|_| D::Error::custom(format!("{count} is too large")));
    Option::deserialize(value)?.map(fit).transpose()
}

/// True or false, which may be written as `yes` or `no`.
pub(crate) fn flag<'de, D: Deserializer<'de>>(value: D) -> Result<Option<bool>, D::Error> {
    Ok(Option::deserialize(value)?.map(|Flag(flag)| flag))
}

/// A [`flag`] that is off where it is null.
pub(crate) fn switch<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    flag(value).map(Option::unwrap_or_default)
}

/// For each key, a function of its name that reads it with `$read`, and takes null for the section's default.
macro_rules! null_as_default_of {
    ($section:ty: $($key:ident: $type:ty = $read:path),* $(,)?) => {$(
        fn $key<'de, D: serde::Deserializer<'de>>(value: D) -> std::result::Result<$type, D::Error> {
            let given: Option<$type> = $read(value)?;
            Ok(given.unwrap_or_else(|| <$section>::default().$key))
        }
    )*};
}
pub(crate) use null_as_default_of;

struct Count(u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Count {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number from 0 up")
    }

    fn visit_u64<E>(self, count: u64) -> Result<Self, E> {
        Ok(Self(count))
    }

    fn visit_i64<E: serde::de::Error>(self, count: i64) -> Result<Self, E> {
        count.try_into().map(Self).map_err(|_| E::invalid_value(Unexpected::Signed(count), &self))
    }

    fn visit_f64<E: serde::de::Error>(self, count: f64) -> Result<Self, E> {
        let is_exact = count.fract() == 0.0 && (0.0..2f64.powi(f64::MANTISSA_DIGITS as i32)).contains(&count);
        if is_exact { Ok(Self(count as u64)) } else { Err(E::invalid_value(Unexpected::Float(count), &self)) }
    }

    fn visit_str<E: serde::de::Error>(self, count: &str) -> Result<Self, E> {
        count.parse().map(Self).map_err(|_| E::invalid_value(Unexpected::Str(count), &self))
    }
}

struct Flag(bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(Self(false))
    }
}

impl Visitor<'_> for Flag {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("true or false")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self, E> {
        Ok(Self(flag))
    }

    fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Self, E> {
        match &*word.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(Self(true)),
            "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(E::invalid_value(Unexpected::Str(word), &self)),
        }
    }
}

/// `path` from `folder`, with `~`, `$NAME`, `${NAME}` and OmegaConf's `${oc.env:NAME,DEFAULT}` filled in.
pub(crate) fn resolve_path(folder: &Path, path: &Path) -> Result<PathBuf> {
    let filled = match path.to_str() {
        Some("???") => return Err(Error::invalid("a path is ???, which marks a value that has yet to be filled in")),
        Some(text) if text.contains('$') => match with_variables(text) {
            // A name may really have that sign.
            Err(_) if folder.join(path).exists() => path.into(),
            filled => PathBuf::from(filled?),
        },
        _ => path.into(),
    };
    let in_home = filled.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    Ok(in_home.unwrap_or_else(|| super::join(folder, super::mended(&filled))))
}

pub(crate) fn with_variables(text: &str) -> Result<String> {
    let mut parts = text.split('$');
    let mut filled = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let name_len = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (variable, rest) = braced.unwrap_or_else(|| part.split_at(name_len.unwrap_or(part.len())));
        let variable = variable.strip_prefix("oc.env:").unwrap_or(variable);
        let (name, default) = variable.split_once(',').map_or((variable, None), |(name, or)| (name, Some(or.trim())));
        let unset =
            || Error::invalid(format!("the path {text:?} needs the environment variable {name}, which is not set"));
        match std::env::var(name.trim()).ok().filter(|value| !value.is_empty()) {
            _ if name.is_empty() => filled.push('$'),
            value => filled.push_str(value.as_deref().or(default).ok_or_else(unset)?),
        }
        filled.push_str(rest);
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_in_a_path_are_filled_in_or_named() {
        let resolve = |path: &str| resolve_path(Path::new("/base"), Path::new(path)).map_err(|error| error.to_string());
        for path in
            ["$CARGO_PKG_NAME/a", "${CARGO_PKG_NAME}/a", "${oc.env:CARGO_PKG_NAME}/a", "${oc.env:NOT_SET, rankwise}/a"]
        {
            assert_eq!(resolve(path).unwrap(), Path::new("/base/rankwise/a"));
        }
        assert_eq!(resolve("c$/a").unwrap(), Path::new("/base/c$/a"));
        assert!(resolve("$NOT_SET/a").unwrap_err().contains("variable NOT_SET"));
        assert!(resolve("???").unwrap_err().contains("filled in"));
    }
}
