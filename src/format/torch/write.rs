//! A value as a `torch.save` archive. Each tensor gets a storage of its own, exactly as large as it is.

use std::io::{self, Write};

use super::STORAGE_CLASSES;
use crate::error::{Error, Result};
use crate::format::pickle::Pickler;
use crate::format::zip::ZipWriter;
use crate::tensor::{Tensor, Value};

/// A value that is pickled and ready to be written.
pub(crate) struct Encoded {
    pickle: Vec<u8>,
    tensors: Vec<Tensor>,
}

pub(crate) fn encode(value: &Value) -> Result<Encoded> {
    Pickler::dump(value, write_tensor).map(|(pickle, tensors)| Encoded { pickle, tensors })
}

impl Encoded {
    /// No fewer bytes than the archive has.
    pub(crate) fn len_bound(&self) -> usize {
        const PER_ENTRY: usize = 256;
        self.pickle.len()
            + 4 * PER_ENTRY
            + self.tensors.iter().map(|tensor| tensor.as_bytes().len() + PER_ENTRY).sum::<usize>()
    }

    /// Returns how much of `buffer` it took, and the checksum of that.
    pub(crate) fn write_into(&self, buffer: &mut [u8]) -> Result<(usize, u32)> {
        self.write_to(buffer).map_err(Error::invalid).map(|(len, crc)| (len as usize, crc))
    }

    /// Returns the archive's length and checksum.
    pub(crate) fn write_to(&self, out: impl Write) -> io::Result<(u64, u32)> {
        let mut archive = ZipWriter::new(out);
        let mut add = |name: &str, content: &[u8]| archive.add(name, content, crc32fast::hash(content));
        add("archive/data.pkl", &self.pickle)?;
        add("archive/byteorder", b"little")?;
        for (key, tensor) in self.tensors.iter().enumerate() {
            add(&format!("archive/data/{key}"), tensor.as_bytes())?;
        }
        add("archive/version", b"3\n")?;
        archive.finish()
    }
}

fn write_tensor(pickler: &mut Pickler, tensor: &Tensor, key: usize) -> Result<()> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let class = STORAGE_CLASSES.iter().find(|(known, _)| *known == dtype).map(|(_, class)| *class);
    let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().map(|&size| size.max(1)).product());
    pickler.call("torch._utils", if class.is_some() { "_rebuild_tensor_v2" } else { "_rebuild_tensor_v3" }, |pickler| {
        pickler.persistent(|pickler| {
            pickler.str("storage")?;
            match class {
                Some(class) => pickler.global("torch", class)?,
                None => pickler.global("torch.storage", "UntypedStorage")?,
            }
            pickler.str(&key.to_string())?;
            pickler.str("cpu")?;
            pickler.int((tensor.as_bytes().len() / class.map_or(1, |_| dtype.size())) as i64);
            Ok(())
        })?;
        pickler.int(0);
        write_counts(pickler, shape.iter().copied())?;
        write_counts(pickler, strides)?;
        pickler.bool(false);
        pickler.call("collections", "OrderedDict", |_| Ok(()))?;
        if class.is_none() { pickler.global("torch", dtype.name()) } else { Ok(()) }
    })
}

fn write_counts(pickler: &mut Pickler, counts: impl Iterator<Item = usize>) -> Result<()> {
    pickler.tuple(|pickler| {
        counts.for_each(|count| pickler.int(count as i64));
        Ok(())
    })
}
