//! Objects on S3 and on web servers.

mod address;
mod body;
mod client;
mod credentials;
mod listing;
mod s3;

use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError};

use self::address::Address;
use self::body::Download;
use self::client::Client;
pub(super) use self::listing::{Depth, list};
use super::persist::persist;
use super::piece::{Part, Piece};
use super::storage::Storage;

pub(super) fn get(storage: &Storage, path: &Arc<Path>, part: Part) -> io::Result<Piece> {
    let url = storage.secrets.read().unwrap_or_else(PoisonError::into_inner).added_to(path);
    let address = Address::parse(&url)?;
    if matches!(&address, Address::S3 { key, .. } if key.is_empty() || key.ends_with('/')) {
        return Err(io::Error::from_raw_os_error(libc::ENOENT));
    }
    let (client, mut download) = (Client::of(storage)?, Download::new(part));
    persist(storage, path, true, &mut |attempt| {
        let response = client.ask(storage, &address, "", Some(&download.range_header()), attempt)?;
        download.receive(storage, response, || client.warn_of_ignored_range(path))
    })
}
