//! `torch.save` files, with no libtorch and no Python.

mod read;
mod rebuild;
mod write;

use std::path::Path;

pub(crate) use self::read::{decode, decode_one_of};
pub(crate) use self::write::encode;
use crate::error::{IoContext, Result};
use crate::io::OpenFile;
use crate::io::atomic::AtomicFile;
use crate::tensor::{DType, Value};

/// The dtypes that have a storage class of their own. Newer ones use `UntypedStorage` and name their dtype.
const STORAGE_CLASSES: [(DType, &str); 12] = [
    (DType::F32, "FloatStorage"),
    (DType::I64, "LongStorage"),
    (DType::F16, "HalfStorage"),
    (DType::BF16, "BFloat16Storage"),
    (DType::F64, "DoubleStorage"),
    (DType::I32, "IntStorage"),
    (DType::I16, "ShortStorage"),
    (DType::I8, "CharStorage"),
    (DType::U8, "ByteStorage"),
    (DType::Bool, "BoolStorage"),
    (DType::Complex64, "ComplexFloatStorage"),
    (DType::Complex128, "ComplexDoubleStorage"),
];

/// Reads a file that `torch.save` wrote, in the zip layout or the older one.
///
/// No code runs: classes come back as inert [`Object`](crate::Object)s. Tensors come back compact and on the host.
pub fn load(path: impl AsRef<Path>) -> Result<Value> {
    let path = path.as_ref();
    OpenFile::open(path).and_then(|file| decode(file.read_all()?)).map_err(|fault| fault.in_file(path))
}

/// Writes `value` as `torch.save` would. The file appears whole or not at all, and is on disk when this returns.
///
/// ```
/// use rankwise::{Tensor, Value};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("state.pt");
/// let state = Value::dict([("step", 7.into()), ("bias", Tensor::from_vec(vec![0.5f32, 1.5], &[2])?.into())]);
/// rankwise::save(&path, &state)?;
/// assert_eq!(rankwise::load(&path)?, state);
/// # Ok::<(), anyhow::Error>(())
/// ```
pub fn save(path: impl AsRef<Path>, value: &Value) -> Result<()> {
    let path = path.as_ref();
    let encoded = encode(value)?;
    let file = AtomicFile::create(path)?;
    encoded.write_to(file.file()).at("write", path)?;
    file.commit_durably()
}
