//! Collectives on GPU memory, emulated: MPI ranks on the stand-in driver and the stand-in NCCL. No GPU is used.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use rankwise::half::{bf16, f16};
use rankwise::{DType, DeviceTensor, Element, GpuGroup, Group, Reduce};

use crate::support::stand_in::{Application, driver, library_path, nccl};
use crate::support::{Job, assert_contains, assert_fails, temporary};

fn reduces<T: Element + Default + PartialEq + std::fmt::Debug>(
    gpus: &GpuGroup,
    rank: usize,
    from: fn(u8) -> T,
) -> Result<()> {
    let application = Application::start(gpus.ordinal());
    for (reduce, expected) in [(Reduce::Sum, [3, 12]), (Reduce::Min, [0, 2]), (Reduce::Max, [2, 6])] {
        // The upload is still queued when the collective is called.
        let address = application.upload(bytemuck::cast_slice(&[rank as u8, 6 - 2 * rank as u8].map(from)));
        // SAFETY: the memory is never freed.
        unsafe { gpus.all_reduce(DeviceTensor::new(address, T::DTYPE, &[2])?, reduce, application.stream) }?;
        assert_eq!(application.download::<T>(address, 2), expected.map(from));
    }
    Ok(())
}

/// On three ranks.
fn every_collective(group: &Group) -> Result<()> {
    let (gpus, rank) = (GpuGroup::new(group)?, group.rank());
    assert_eq!(gpus.uses_nccl(), Job::case() == "nccl");
    reduces(&gpus, rank, f16::from)?;
    reduces(&gpus, rank, bf16::from)?;
    reduces(&gpus, rank, f32::from)?;
    reduces(&gpus, rank, f64::from)?;
    reduces(&gpus, rank, i32::from)?;
    reduces(&gpus, rank, u32::from)?;
    reduces(&gpus, rank, i64::from)?;
    reduces(&gpus, rank, u64::from)?;

    let application = Application::start(gpus.ordinal());
    // The longest is staged in two pieces.
    for len in [0, 3, (16 << 20) + 5] {
        let (part, stream) = (|rank| crate::ranks::pattern(rank, len), application.stream);
        let (own, all, shape) = (application.upload(&part(rank)), application.allocate(3 * len), [3, len]);
        let (vector, matrix) =
            (DeviceTensor::new(own, DType::U8, &shape[1..])?, DeviceTensor::new(all, DType::U8, &shape)?);
        // SAFETY: the memory is never freed.
        unsafe {
            gpus.all_gather(vector, matrix, stream)?;
            gpus.broadcast(vector, 2, stream)?;
            assert_fails(gpus.broadcast(vector, rank / 2, stream), &["out of step", "from rank 1"]);
            assert_fails(
                gpus.all_gather(vector, if rank == 1 { vector } else { matrix }, stream),
                &["rank 1", "gathered"],
            );
            assert_fails(gpus.all_reduce(vector, Reduce::Sum, stream), &["the dtype to reduce"]);
        }
        assert!(application.download::<u8>(all, 3 * len) == [part(0), part(1), part(2)].concat());
        assert!(application.download::<u8>(own, len) == part(2));
    }
    Ok(())
}

fn on_stand_ins(job: Job) -> Job {
    job.with("LD_LIBRARY_PATH", library_path(&driver())).with("RANKWISE_NCCL", nccl()).with("STAND_IN_DEVICES", "3")
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn collectives_go_through_nccl_or_else_through_the_host() {
    let (job, folder) = (on_stand_ins(Job::new(every_collective)), temporary());
    assert!(!job.run(3, folder.path(), "nccl").succeeded().stderr.contains("staged"));
    let job = job.with("STAND_IN_DEVICES", "2");
    assert_contains(
        &job.run(3, folder.path(), "").succeeded().stderr,
        &["staged through the host", "shares a GPU with rank 0"],
    );
    let job = job.with("RANKWISE_NCCL", "off");
    assert_contains(&job.run(3, folder.path(), "").succeeded().stderr, &["staged through the host", "is off"]);
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn nccl_is_found_in_pytorchs_wheels_and_a_call_does_not_wait() {
    let job = Job::new(|group| {
        let gpus = GpuGroup::new(group)?;
        let application = Application::start(gpus.ordinal());
        let tensor = DeviceTensor::new(application.upload(&[0; 4]), DType::F32, &[])?;
        // SAFETY: the memory is never freed.
        Ok(unsafe { gpus.all_reduce(tensor, Reduce::Sum, application.stream) }?)
    });
    let folder = temporary();
    let wheel = folder.path().join("lib/python3.12/site-packages/nvidia/nccl/lib");
    fs::create_dir_all(&wheel).unwrap();
    std::os::unix::fs::symlink(nccl(), wheel.join("libnccl.so.2")).unwrap();
    let job =
        on_stand_ins(job).with("RANKWISE_NCCL", "").with("VIRTUAL_ENV", folder.path()).with("STAND_IN_LOG", "log");
    job.run(1, folder.path(), "").succeeded();
    assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "allocate\nnccl all_reduce 7 0\nnccl destroy\n");
    let job = job.with("RANKWISE_NCCL", nccl()).with("STAND_IN_NCCL_VERSION", "2708");
    job.run(1, folder.path(), "").failed(&["older than NCCL 2.10"]);
    job.with("RANKWISE_NCCL", "/no/such/library")
        .run(1, folder.path(), "")
        .failed(&["RANKWISE_NCCL", "/no/such/library"]);
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn a_rank_that_fails_ends_the_job() {
    let job = Job::new(|group| {
        let gpus = GpuGroup::new(group)?;
        let application = Application::start(gpus.ordinal());
        let address = application.upload(&[0; 4]);
        group.barrier()?;
        group.set_deadline(Some(Duration::from_secs(1)));
        if group.rank() == 1 && Job::case() == "absent" {
            std::thread::sleep(Duration::from_secs(3600));
        }
        // SAFETY: the memory is never freed.
        unsafe { gpus.all_reduce(DeviceTensor::new(address, DType::F32, &[])?, Reduce::Sum, application.stream) }?;
        application.download::<f32>(address, 1);
        Ok(())
    });
    let mut job = on_stand_ins(job).with("STAND_IN_NCCL_FAULTY_RANK", "1");
    for (fault, words) in [
        ("init", ["rank 1 failed in starting NCCL", "cannot connect the ranks"]),
        ("call", ["rank 1 failed in all_reduce on GPUs", "cannot queue"]),
        ("break", ["error on rank 1", "NCCL cannot finish all_reduce on GPUs"]),
        ("hang", ["rankwise: error on rank", "has not finished after"]),
        ("absent", ["all_reduce on GPUs", "waiting for rank 1"]),
    ] {
        job = job.with("STAND_IN_NCCL_FAULT", fault);
        job.run(2, temporary().path(), fault).failed(&words);
    }
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn doctor_checks_the_collectives_on_every_rank() {
    let report = crate::gpu::sound_report();
    assert_eq!((&report["gpus"][1]["ordinal"], &report["gpus"][1]["collectives"]), (&1.into(), &"NCCL 2.28.9".into()));
}
