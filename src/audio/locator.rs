//! A manifest's audio cell: `path`, `path:offset` or `path:offset:length`, in bytes.

use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub(super) struct Locator<'a> {
    pub(super) path: &'a str,
    pub(super) offset: Option<u64>,
    /// `None` runs to the end of the file.
    pub(super) len: Option<u64>,
}

impl<'a> Locator<'a> {
    /// Numbers are taken from the right, so a path may hold colons.
    pub(super) fn parse(cell: &'a str) -> Result<Self> {
        let (mut path, mut offset, mut len) = (cell.trim(), None, None);
        while len.is_none()
            && let Some((rest, field)) = path.rsplit_once(':').map(|(rest, field)| (rest.trim_end(), field.trim()))
            && !field.is_empty()
            && field.bytes().all(|byte| byte.is_ascii_digit())
        {
            let number = field.parse().map_err(|_| Error::invalid(format!("{field} in {cell:?} is too large")))?;
            (path, offset, len) = (rest, Some(number), offset);
        }
        if path.is_empty() {
            return Err(Error::invalid(format!("the audio cell {cell:?} names no file")));
        }
        Ok(Self { path, offset, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_to_two_numbers_follow_the_path() {
        for (cell, path, offset, len) in [
            ("a.wav", "a.wav", None, None),
            ("a.zip:5", "a.zip", Some(5), None),
            (" a.zip : 5 : 7 ", "a.zip", Some(5), Some(7)),
            ("12:30/a.zip:5:7", "12:30/a.zip", Some(5), Some(7)),
            ("take:1:5:7", "take:1", Some(5), Some(7)),
        ] {
            assert_eq!(Locator::parse(cell).unwrap(), Locator { path, offset, len });
        }
        for cell in ["", ":5:7", "a.zip:99999999999999999999:1"] {
            assert!(Locator::parse(cell).is_err());
        }
    }
}
