//! From a key to its file's name.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use sha1::Digest;

pub(super) type Name = [u8; 20];

/// What names an embedding. As in AudioCraft, a string counts as it is, and a path as Python's `pathlib` spells it.
pub trait EmbeddingKey {
    /// The bytes whose SHA-1 is the file's name.
    fn key_bytes(&self) -> Cow<'_, [u8]>;
}

pub(super) fn name_of(key: &impl EmbeddingKey) -> Name {
    sha1::Sha1::digest(key.key_bytes()).into()
}

impl EmbeddingKey for str {
    fn key_bytes(&self) -> Cow<'_, [u8]> {
        self.as_bytes().into()
    }
}

impl EmbeddingKey for String {
    fn key_bytes(&self) -> Cow<'_, [u8]> {
        self.as_bytes().into()
    }
}

impl EmbeddingKey for Path {
    fn key_bytes(&self) -> Cow<'_, [u8]> {
        let tidy: PathBuf = self.components().filter(|part| *part != Component::CurDir).collect();
        // POSIX gives exactly two leading slashes a meaning, so pathlib keeps them.
        let slashes = self.as_os_str().as_bytes().iter().take_while(|&&byte| byte == b'/').count();
        match tidy.as_os_str().as_bytes() {
            [] => b".".into(),
            bytes => [if slashes == 2 { &b"/"[..] } else { b"" }, bytes].concat().into(),
        }
    }
}

impl EmbeddingKey for PathBuf {
    fn key_bytes(&self) -> Cow<'_, [u8]> {
        self.as_path().key_bytes()
    }
}

impl<K: EmbeddingKey + ?Sized> EmbeddingKey for &K {
    fn key_bytes(&self) -> Cow<'_, [u8]> {
        (**self).key_bytes()
    }
}
