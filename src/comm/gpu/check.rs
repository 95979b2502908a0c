//! Every collective on the GPUs that are there, against sums worked out on the host.

use std::time::Instant;

use super::GpuGroup;
use crate::comm::{Group, Reduce};
use crate::device::{DeviceBuffer, DeviceStream, DeviceTensor};
use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor};

const TASK: &str = "checking the collectives on GPUs";
const LEN: usize = 100_003;
const TIMED_BYTES: usize = 25_000_000;
const TIMED_CALLS: u32 = 5;

pub(crate) struct CollectiveCheck {
    /// NCCL with its version, or the host.
    pub(crate) carrier: String,
    pub(crate) all_reduce_bytes: usize,
    pub(crate) all_reduce_microseconds: f64,
}

pub(crate) fn check_collectives(group: &Group) -> Result<CollectiveCheck> {
    let gpus = GpuGroup::new(group)?;
    let (stream, last) = (group.agree(TASK, DeviceStream::new(&gpus.device))?, group.size() - 1);
    let upload = |tensor: Result<Tensor>| group.agree(TASK, tensor.and_then(|tensor| stream.upload(tensor.as_bytes())));
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        // At most 64 ranks have a number at each place, so that even bfloat16 sums them exactly.
        let turns = group.size().div_ceil(64);
        let value =
            |rank: usize, place: usize| if (rank + place).is_multiple_of(turns) { (rank + place / 3) % 4 } else { 0 };
        let tensor = |len, value: &dyn Fn(usize) -> usize| {
            Tensor::from_f32(&(0..len).map(|place| value(place) as f32).collect::<Vec<_>>(), dtype, vec![len])
        };
        let compare = |what: &str, buffer: &DeviceBuffer, expected: Result<Tensor>| {
            let equal =
                expected.and_then(|expected| match stream.download(buffer, dtype, expected.shape())? == expected {
                    true => Ok(()),
                    false => Err(Error::gpu(format!("{what} of {dtype} gave a wrong result"))),
                });
            group.agree(TASK, equal)
        };
        let own = || upload(tensor(LEN, &|place| value(group.rank(), place)));
        let (summed, sent, kept, all) = (own()?, own()?, own()?, upload(tensor(group.size() * LEN, &|_| 9))?);
        let (vector, shape) =
            (|buffer: &DeviceBuffer| DeviceTensor::new(buffer.address(), dtype, &[LEN]), [group.size(), LEN]);
        // SAFETY: the buffers have those sizes, and freeing them waits for the work.
        unsafe {
            gpus.all_reduce(vector(&summed)?, Reduce::Sum, stream.handle())?;
            gpus.broadcast(vector(&sent)?, last, stream.handle())?;
            gpus.all_gather(vector(&kept)?, DeviceTensor::new(all.address(), dtype, &shape)?, stream.handle())?;
        }
        compare("all_reduce", &summed, tensor(LEN, &|place| (0..=last).map(|rank| value(rank, place)).sum()))?;
        compare("broadcast", &sent, tensor(LEN, &|place| value(last, place)))?;
        compare("all_gather", &all, tensor(group.size() * LEN, &|place| value(place / LEN, place % LEN)))?;
    }

    let zeros = upload(Ok(Tensor::vector(vec![0f32; TIMED_BYTES / 4])))?;
    let sum = |calls| {
        let (tensor, start) = (DeviceTensor::new(zeros.address(), DType::F32, &[TIMED_BYTES / 4])?, Instant::now());
        // SAFETY: as above.
        (0..calls).try_for_each(|_| unsafe { gpus.all_reduce(tensor, Reduce::Sum, stream.handle()) })?;
        group.agree(TASK, stream.wait()).map(|()| start.elapsed() / calls)
    };
    let all_reduce_microseconds = 1e6 * sum(1).and_then(|_| sum(TIMED_CALLS))?.as_secs_f64();
    let carrier = gpus.nccl.as_ref().map_or("the host".into(), |(nccl, _)| format!("NCCL {}", nccl.version()));
    Ok(CollectiveCheck { carrier, all_reduce_bytes: TIMED_BYTES, all_reduce_microseconds })
}
