//! All ranks' items, merged into one file a step.

use std::path::PathBuf;

use bytes::Bytes;

use super::batch_file::BatchFileWriter;
use super::column::{Column, to_items};
use super::epoch::EpochFolder;
use crate::comm::{Group, Status};
use crate::error::{Error, Result};
use crate::format::{Cursor, torch};
use crate::progress::Progress;
use crate::tensor::{Buffer, Value};

/// Writes batches that [`CachedBatchLoader`](super::CachedBatchLoader) or AudioCraft can replay.
///
/// Every method but `new` is a collective. Only rank 0 touches the folder.
///
/// ```
/// use rankwise::cache::{CachedBatchLoader, CachedBatchWriter};
/// use rankwise::{Group, Tensor};
///
/// # let folder = tempfile::tempdir()?;
/// let (group, tokens) = (Group::solo()?, Tensor::from_vec(vec![1i16, 2, 3, 4, 5, 6], &[2, 3])?);
/// let mut writer = CachedBatchWriter::new(folder.path(), &group);
/// writer.start_epoch(1)?;
/// writer.save(&[tokens.clone().into()])?;
/// writer.finish()?;
///
/// let mut loader = CachedBatchLoader::new(folder.path(), &group, &Default::default())?;
/// loader.start_epoch(1)?;
/// for batch in loader.iter()? {
///     assert_eq!(batch?.columns[0].as_tensor(), Some(&tokens));
/// }
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Debug)]
pub struct CachedBatchWriter {
    cache: PathBuf,
    group: Group,
    epoch: Option<u64>,
    step: u64,
}

impl CachedBatchWriter {
    /// A writer for the cache in `folder`.
    pub fn new(folder: impl Into<PathBuf>, group: &Group) -> Self {
        Self { cache: folder.into(), group: group.clone(), epoch: None, step: 0 }
    }

    /// Finishes the epoch in progress, and begins `epoch`. Its old files stay until the first [`save`](Self::save).
    pub fn start_epoch(&mut self, epoch: u64) -> Result<()> {
        self.finish()?;
        self.group.expect_same("the epoch to write", epoch)?;
        self.epoch = Some(epoch);
        Ok(())
    }

    /// Writes one step: every rank's items, in rank order. The file is there when this returns.
    ///
    /// The columns must be equally long. Ranks may have different numbers of items, or none.
    pub fn save(&mut self, columns: &[Column]) -> Result<()> {
        const OPERATION: &str = "saving a batch";
        let Some(epoch) = self.epoch else {
            return self.group.agree(OPERATION, Err(Error::invalid("call start_epoch before save")));
        };
        let (folder, mut packed) = (EpochFolder::new(&self.cache, epoch), pack(columns));
        if self.step == 0 {
            // Nothing is cleared for a batch that is going to be refused.
            packed = Ok(self.group.agree(OPERATION, packed)?);
            self.on_rank_0("clearing an epoch", &folder, |folder, progress| folder.begin(None, progress))?;
        }
        let (mut file, mut rank) = (None, 0);
        self.group.gather_with(OPERATION, packed, 0, |packed| {
            let mut open = file.take().map_or_else(|| BatchFileWriter::create(&folder.batch_path(self.step)), Ok)?;
            unpack(packed, rank, columns.len(), &mut open)?;
            rank += 1;
            if rank == self.group.size() {
                return open.commit().map(drop);
            }
            file = Some(open);
            Ok(())
        })?;
        self.step += 1;
        Ok(())
    }

    /// Puts the epoch on disk and marks it finished, so that a lost file is noticed. Dropping the writer does neither.
    pub fn finish(&mut self) -> Result<()> {
        if let (Some(epoch), steps @ 1..) = (self.epoch, self.step) {
            self.on_rank_0("finishing an epoch", &EpochFolder::new(&self.cache, epoch), move |folder, progress| {
                folder
                    .sync(0..steps, progress)
                    .and_then(|()| folder.write_side_file(None, Some(steps), Default::default()))
            })?;
        }
        (self.epoch, self.step) = (None, 0);
        Ok(())
    }

    fn on_rank_0(
        &self,
        task: &str,
        folder: &EpochFolder,
        work: impl FnOnce(&EpochFolder, &Progress) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let folder = (self.group.rank() == 0).then(|| folder.clone());
        self.group.supervise(Status::new(task, 0), move |progress| folder.map_or(Ok(()), |own| work(&own, progress)))
    }
}

/// The column count, and then each item's length, checksum and bytes.
fn pack(columns: &[Column]) -> Result<Bytes> {
    let items = to_items(columns)?.into_iter().map(|item| torch::encode(&Value::Tuple(item)));
    let items = items.collect::<Result<Vec<_>>>()?;
    let mut packed = Buffer::for_overwrite(8 + items.iter().map(|item| 12 + item.len_bound()).sum::<usize>())?;
    packed[..8].copy_from_slice(&(columns.len() as u64).to_le_bytes());
    let mut end = 8;
    for item in &items {
        let (head, body) = packed[end..].split_at_mut(12);
        let (len, crc) = item.write_into(body)?;
        head[..8].copy_from_slice(&(len as u64).to_le_bytes());
        head[8..].copy_from_slice(&crc.to_le_bytes());
        end += 12 + len;
    }
    Ok(packed.freeze().slice(..end))
}

fn unpack(packed: &[u8], rank: usize, columns: usize, file: &mut BatchFileWriter) -> Result<()> {
    let mut packed = Cursor::new(packed);
    let theirs = packed.read::<u64>().map_err(Error::invalid)?;
    if theirs != columns as u64 {
        return Err(Error::mismatch(format!("the columns on rank {rank}"), format!("rank 0's {columns}"), theirs));
    }
    let mut items = Vec::new();
    while let (Ok(len), Ok(crc)) = (packed.read::<u64>(), packed.read()) {
        items.push((packed.take(len).map_err(Error::invalid)?, crc));
    }
    file.add_all(&items)
}
