//! A block's file: HDF5, with a two-dimensional dataset `data`.

use std::ops::Range;
use std::path::Path;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rust_hdf5::{ByteOrder, DatatypeMessage, FloatNormalization, H5Dataset, H5File, H5Type, StorageLayout};

use super::Block;
use crate::error::{Error, IoContext, Result};
use crate::io::atomic::AtomicFile;
use crate::tensor::{Buffer, DType, TensorRef};
use crate::workers::catch;

const DATASET: &str = "data";
/// What is read at once, unless the file's own chunks are larger.
const SLAB_BYTES: usize = 4 << 20;

/// Names the file in the library's errors, and in its panics.
fn guarded<T>(path: &Path, call: impl FnOnce() -> rust_hdf5::Result<T>) -> Result<T> {
    catch(|| call().map_err(Error::invalid)).map_err(|cause| Error::file(path, cause))
}

pub(super) fn write(path: &Path, data: TensorRef) -> Result<()> {
    let datatype = match data.dtype {
        DType::F16 => DatatypeMessage::f16_type(),
        DType::F32 => DatatypeMessage::f32_type(),
        DType::F64 => DatatypeMessage::f64_type(),
        DType::U8 => DatatypeMessage::u8_type(),
        DType::I32 => DatatypeMessage::i32_type(),
        DType::I64 => DatatypeMessage::i64_type(),
        other => return Err(Error::mismatch("a block's dtype", "float16, 32 or 64, uint8, int32 or int64", other)),
    };
    let (out, shape): (_, Vec<u64>) = (AtomicFile::create(path)?, data.shape.iter().map(|&size| size as u64).collect());
    guarded(path, || {
        let file = H5File::options().no_locking().track_times(false).create(out.temporary_path())?;
        file.new_dataset::<u8>().datatype(datatype).shape(shape).create(DATASET)?.write_raw_bytes(data.bytes)?;
        file.close_no_sync()
    })?;
    // The format has no checksum that would show what a power cut did.
    out.commit_durably()
}

/// An open block, whose rows are as many as its name says.
pub(crate) struct BlockReader<'a> {
    block: &'a Block,
    dataset: H5Dataset,
    datatype: DatatypeMessage,
    pub(crate) width: usize,
    pub(crate) file_bytes: u64,
}

impl<'a> BlockReader<'a> {
    pub(crate) fn open(block: &'a Block) -> Result<Self> {
        let (path, claimed) = (&block.path, block.rows.end - block.rows.start);
        let file_bytes = std::fs::File::open(path).and_then(|file| file.metadata()).at("read", path)?.len();
        let (shape, datatype, layout, dataset) = guarded(path, || {
            let dataset = H5File::options().no_locking().open(path)?.dataset(DATASET)?;
            Ok((dataset.shape()?, dataset.datatype()?, dataset.storage_layout()?, dataset))
        })?;
        let fault = |cause: String| Err(Error::file(path, cause));
        let [rows, width @ (1..=0xffff_ffff)] = shape[..] else {
            return fault(format!("its data has the shape {shape:?}"));
        };
        if rows != claimed {
            return fault(format!("it holds {rows} rows, and its name says {claimed}"));
        }
        // Data that was declared and never written would read as zeros.
        let data_bytes = rows.saturating_mul(width).saturating_mul(dataset.element_size() as u64);
        if layout == StorageLayout::Contiguous && data_bytes > file_bytes {
            return fault(format!("it is cut short: it has {file_bytes} bytes, and its data takes {data_bytes}"));
        }
        let reader = Self { block, dataset, datatype, width: width as usize, file_bytes };
        reader.expect_written(&(rows.saturating_sub(1)..rows)).map(|()| reader)
    }

    /// Fails if a chunk with any of `rows` was never written.
    fn expect_written(&self, rows: &Range<u64>) -> Result<()> {
        let Some(&[height @ 1..=u64::MAX, breadth @ 1..=u64::MAX]) = self.dataset.chunk_dims().as_deref() else {
            return Ok(());
        };
        let mut chunks = (rows.start / height..rows.end.div_ceil(height))
            .flat_map(|row| (0..(self.width as u64).div_ceil(breadth)).map(move |column| [row, column]));
        chunks.try_for_each(|chunk| guarded(&self.block.path, || self.dataset.read_chunk_raw_at(&chunk)).map(drop))
    }

    /// About how many times its size a slab takes beside its place in the result, while it is read.
    pub(super) fn scratch_factor(&self) -> usize {
        let is_plain = self.datatype.ieee_format().is_some() && self.dataset.element_size() == 4;
        if is_plain && !self.dataset.is_chunked() { 0 } else { 3 }
    }

    pub(super) fn expect_floats(&self) -> Result<()> {
        match self.datatype {
            DatatypeMessage::FloatingPoint { .. } => Ok(()),
            ref other => Err(Error::file(&self.block.path, format!("it holds {other}, and only floats are merged"))),
        }
    }

    pub(crate) fn expect_width(&self, width: usize) -> Result<()> {
        match self.width == width {
            true => Ok(()),
            false => Err(Error::file(&self.block.path, format!("its rows are {} wide, not {width}", self.width))),
        }
    }

    /// The first `rows`, cut where a read need not decode any chunk twice.
    pub(crate) fn slabs(&self, rows: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let chunk = self.dataset.chunk_dims().and_then(|sizes| sizes.first().copied()).unwrap_or(1).max(1);
        // Long doubles can only be read all at once.
        let chunk = if self.dataset.element_size() > 8 { rows.max(1) } else { chunk };
        let step = ((SLAB_BYTES / (4 * self.width)) as u64 / chunk).max(1) * chunk;
        (0..rows.div_ceil(step)).map(move |slab| slab * step..(slab + 1).saturating_mul(step).min(rows))
    }

    fn read_as_is<T: H5Type>(&self, rows: &Range<u64>, out: &mut [T]) -> Result<()> {
        let counts = [rows.end - rows.start, self.width as u64];
        guarded(&self.block.path, || self.dataset.read_slice_into(out, &[rows.start, 0], &counts))
    }

    /// Reads `rows` of any type, and only checks that it can.
    pub(crate) fn touch(&self, rows: &Range<u64>) -> Result<()> {
        let (size, count) =
            (self.dataset.element_size(), ((rows.end - rows.start) as usize).saturating_mul(self.width));
        let mut buffer = Buffer::for_overwrite(count.saturating_mul(size.max(4)))
            .map_err(|cause| Error::file(&self.block.path, cause))?;
        if self.expect_floats().is_ok() {
            return self.read(rows, &mut buffer.elements_mut()[..count]);
        }
        self.expect_written(rows)?;
        match size {
            1 => self.read_as_is::<u8>(rows, &mut buffer[..count]),
            2 => self.read_as_is::<u16>(rows, &mut buffer.elements_mut()[..count]),
            4 => self.read_as_is::<u32>(rows, buffer.elements_mut()),
            8 => self.read_as_is::<u64>(rows, buffer.elements_mut()),
            _ => self.read(rows, &mut buffer.elements_mut()[..count]),
        }
    }

    /// `out` has room for just `rows`, which hold floats.
    pub(super) fn read(&self, rows: &Range<u64>, out: &mut [f32]) -> Result<()> {
        self.expect_written(rows)?;
        match self.datatype.ieee_format().map(|_| self.dataset.element_size()) {
            Some(4) => return self.read_as_is(rows, out),
            Some(2) => {
                let mut narrow = Buffer::for_overwrite(2 * out.len())?;
                self.read_as_is::<u16>(rows, narrow.elements_mut())?;
                narrow.elements_mut::<f16>().convert_to_f32_slice(out);
            }
            _ if self.dataset.element_size() > 8 => {
                let all = guarded(&self.block.path, || self.dataset.read_raw_bytes())?;
                let own = all.chunks_exact(self.dataset.element_size()).skip(rows.start as usize * self.width);
                for (out, bytes) in out.iter_mut().zip(own) {
                    let unknown = || Error::file(&self.block.path, format!("{} cannot be read", self.datatype));
                    *out = long_double(&self.datatype, bytes).ok_or_else(unknown)?;
                }
            }
            _ => {
                let counts = [rows.end - rows.start, self.width as u64];
                let wide =
                    guarded(&self.block.path, || self.dataset.read_numeric_slice_as::<f64>(&[rows.start, 0], &counts))?;
                out.iter_mut().zip(wide).for_each(|(out, value)| *out = value as f32);
            }
        }
        Ok(())
    }
}

/// numpy's `longdouble`, which the library does not convert: x87's 80 bits, or IEEE's 128.
fn long_double(datatype: &DatatypeMessage, bytes: &[u8]) -> Option<f32> {
    let &DatatypeMessage::FloatingPoint {
        byte_order: ByteOrder::LittleEndian,
        exponent_size: 15,
        exponent_bias: 16_383,
        mantissa_location: 0,
        mantissa_size: digits @ (64 | 112),
        normalization,
        ..
    } = datatype
    else {
        return None;
    };
    let bits = u128::from_le_bytes(bytes.try_into().ok()?);
    let (top, stored) = ((bits >> digits) as u16, bits & ((1 << digits) - 1));
    let point = digits - u8::from(normalization != FloatNormalization::Implied);
    let size = match i32::from(top & 0x7fff) {
        0x7fff if stored & ((1 << point) - 1) == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        exponent => (stored | 1 << point) as f64 * 2f64.powi((exponent - 16_383).clamp(-400, 400) - i32::from(point)),
    };
    Some(if top >> 15 == 1 { -size } else { size } as f32)
}
