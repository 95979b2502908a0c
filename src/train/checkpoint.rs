//! A trainer's state and its loader's cursor, in one file that is replaced whole.

use std::io::BufWriter;
use std::path::Path;

use bytes::Bytes;

use crate::comm::{Group, Status};
use crate::error::{IoContext, Result};
use crate::format::torch;
use crate::io::atomic::{self, AtomicFile};
use crate::io::{OpenFile, Parsed, Source, check_version, malformed};
use crate::progress::Progress;
use crate::speech::LoaderState;
use crate::tensor::{Buffer, Value};

const FORMAT_VERSION: u32 = 1;
/// Between two signs of life.
const PIECE: usize = 16 << 20;

/// What [`save_checkpoint`] was given.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The model, the optimizer and whatever else was saved.
    pub state: Value,
    /// The loader's cursor.
    pub loader: Option<LoaderState>,
}

/// Writes rank 0's `state` and the `loader`'s cursor to `path`, which `torch.load` can read. All ranks call it.
///
/// The file is on disk when this returns, and a kill at any moment leaves the earlier one whole. Only rank 0 needs to
/// see the path. State that differs from rank to rank has to be gathered into `state` first.
///
/// ```
/// use rankwise::train::{load_checkpoint, save_checkpoint};
/// use rankwise::{Group, Value};
///
/// # let folder = tempfile::tempdir()?;
/// let (group, path) = (Group::solo()?, folder.path().join("checkpoint.pt"));
/// assert_eq!(load_checkpoint(&group, &path)?, None);
/// save_checkpoint(&group, &path, &Value::dict([("step", 7.into())]), None)?;
/// assert_eq!(load_checkpoint(&group, &path)?.unwrap().state.get("step"), Some(&Value::Int(7)));
/// # Ok::<(), anyhow::Error>(())
/// ```
pub fn save_checkpoint(
    group: &Group,
    path: impl AsRef<Path>,
    state: &Value,
    loader: Option<&LoaderState>,
) -> Result<()> {
    let cursor = loader.map_or("none".into(), |loader| format!("epoch {}, step {}", loader.epoch, loader.step));
    group.expect_same("the loader's cursor", cursor)?;
    let content = (group.rank() == 0).then(|| {
        let (version, loader) = (i64::from(FORMAT_VERSION).into(), loader.map_or(Value::None, LoaderState::to_value));
        Value::dict([("format_version", version), ("state", state.clone()), ("loader", loader)])
    });
    let path = path.as_ref().to_owned();
    group.supervise(Status::new("saving a checkpoint", 0), move |progress| {
        content.map_or(Ok(()), |content| write(&path, &content, progress))
    })
}

fn write(path: &Path, content: &Value, progress: &Progress) -> Result<()> {
    let encoded = torch::encode(content)?;
    path.parent().map_or(Ok(()), |folder| std::fs::create_dir_all(folder).at("create", folder))?;
    // Each kill would otherwise leave a model's worth of bytes behind.
    atomic::remove_leftovers(path)?;
    let file = AtomicFile::create(path)?;
    encoded.write_to(BufWriter::new(progress.writer(file.file()))).at("write", path)?;
    file.commit_durably()
}

/// Gives every rank the checkpoint at `path`, which any rank count may have saved; `None` if there is no such file.
///
/// Rank 0 reads it, and sends it to the others. A damaged file is an error, never a fresh start.
pub fn load_checkpoint(group: &Group, path: impl AsRef<Path>) -> Result<Option<Checkpoint>> {
    const TASK: &str = "loading a checkpoint";
    let (path, reads) = (path.as_ref(), group.rank() == 0);
    let own = path.to_owned();
    let file = group.supervise(Status::new(TASK, 0), move |progress| match reads.then(|| read(&own, progress)) {
        Some(Err(error)) if error.is_not_found() => Ok(None),
        file => file.transpose(),
    })?;
    let Some(len) = group.broadcast(file.as_ref().map(|file| file.len()), 0)? else { return Ok(None) };
    let mut file = group.agree(TASK, file.map_or_else(|| Buffer::for_overwrite(len), Ok))?;
    group.enter(TASK, Ok(0))?.broadcast(&mut file, 0)?;
    group.agree(TASK, parse(file.freeze()).map(Some).map_err(|fault| fault.in_file(path)))
}

fn read(path: &Path, progress: &Progress) -> Result<Buffer> {
    let file = OpenFile::open(path).map_err(|fault| fault.in_file(path))?;
    let mut bytes = Buffer::for_overwrite(file.len() as usize)?;
    for (piece, offset) in bytes.chunks_mut(PIECE).zip((0..).step_by(PIECE)) {
        progress.advance(0).and(file.read_into(offset, piece).at("read", path))?;
    }
    Ok(bytes)
}

fn parse(file: Bytes) -> Parsed<Checkpoint> {
    let content = torch::decode(file)?;
    let (Some(version), Some(state), Some(loader)) =
        (content.get("format_version").and_then(Value::as_int), content.get("state"), content.get("loader"))
    else {
        return malformed("it is not a rankwise checkpoint: it lacks format_version, state or loader");
    };
    check_version(version as u64, FORMAT_VERSION)?;
    let loader = (*loader != Value::None).then(|| LoaderState::from_value(loader)).transpose()?;
    Ok(Checkpoint { state: state.clone(), loader })
}
