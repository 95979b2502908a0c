//! The GPU path, emulated: the real host code and CUDA source, on the stand-in driver. No GPU is used.

use std::fs;
use std::path::Path;

use rankwise::sample::{GpuSampler, Randomness, Sampler, check_tokens};
use rankwise::{DType, DeviceTensor, Result, Tensor};

use crate::sampling::{field_cases, frozen_vectors};
use crate::support::stand_in::{Application, driver, driver_for, kernel_sources, library_path};
use crate::support::{Job, Outcome, assert_fails, files, rankwise, rankwise_on, temporary};

/// Also returns what the driver was asked to do during the call. The file `log` then ends with the bytes that it read.
fn sample(
    gpu: &GpuSampler,
    sampler: &Sampler,
    input: &Tensor,
    draws: usize,
    randomness: &Randomness,
) -> Result<(Vec<i64>, String)> {
    let (application, shape) = (Application::start(0), [&input.shape()[..input.shape().len() - 1], &[draws]].concat());
    let (count, scratch) =
        (shape.iter().product::<usize>(), [gpu.workspace_bytes(sampler, input.shape())?.div_ceil(8)]);
    let (address, from) = (application.allocate(8 * count), application.upload(input.as_bytes()));
    let (from, into) =
        (DeviceTensor::new(from, input.dtype(), input.shape())?, DeviceTensor::new(address, DType::I64, &shape)?);
    let workspace = Some(DeviceTensor::new(application.allocate(8 * scratch[0]), DType::U64, &scratch)?);
    fs::write("log", "").unwrap();
    // SAFETY: the memory is never freed.
    unsafe { gpu.sample(sampler, from, randomness, into, workspace, application.stream) }?;
    let (calls, tokens) = (fs::read_to_string("log").unwrap(), application.download(address, count));
    check_tokens(&tokens, draws).map(|()| (tokens, calls))
}

/// It takes long, so the test of the collectives shares it.
pub fn sound_report() -> &'static serde_json::Value {
    static REPORT: std::sync::OnceLock<serde_json::Value> = std::sync::OnceLock::new();
    REPORT.get_or_init(|| doctor(if cfg!(feature = "mpi") { 2 } else { 1 }, &driver(), "1").succeeded().json())
}

fn doctor(ranks: usize, driver: &Path, seed: &str) -> Outcome {
    let folder = temporary();
    let mut command = rankwise_on(ranks, folder.path(), "doctor --gpu --json");
    Outcome::of(
        command
            .env("LD_LIBRARY_PATH", library_path(driver))
            .env("STAND_IN_SEED", seed)
            .env("RANKWISE_NCCL", driver.join("libcuda.so")),
    )
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn doctor_finds_every_kernel_equal_to_the_rule() {
    let report = &sound_report()["gpus"][0];
    assert!(report["cases"].as_u64().unwrap() > 250 && report["timings"][0]["microseconds"].as_f64().unwrap() > 0.0);
    assert_eq!(report["collectives"], "NCCL 2.28.9");
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn the_stand_in_catches_a_removed_barrier() {
    let mutant = temporary();
    for (name, bytes) in files(&kernel_sources()) {
        let (text, barrier) = (String::from_utf8(bytes).unwrap(), "row.reader.massless();\n    __syncthreads();");
        assert_eq!(text.contains(barrier), name == Path::new("gather.cuh"));
        fs::write(mutant.path().join(name), text.replace(barrier, "row.reader.massless();")).unwrap();
    }
    doctor(1, &driver_for(mutant.path()), "0").failed(&["the GPU's token in row"]);
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn the_field_cases_and_the_frozen_vectors_hold() {
    let job = Job::new(|_| {
        let gpu = GpuSampler::new(0)?;
        let draw = |sampler: &Sampler, input: &Tensor, draws, randomness: &Randomness| {
            Ok(sample(&gpu, sampler, input, draws, randomness)?.0)
        };
        field_cases(&draw, 10);
        frozen_vectors(&draw);
        Ok(())
    });
    job.with("LD_LIBRARY_PATH", library_path(&driver()))
        .with("STAND_IN_SEED", "2")
        .run(1, temporary().path(), "")
        .succeeded();
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn a_call_is_one_launch_with_no_allocation_and_no_wait() {
    let job = Job::new(|_| {
        let (gpu, sampler, randomness) = (GpuSampler::new(0)?, Sampler::weights().top_k(250), Randomness::new(1));
        let calls = |shape: &[usize]| {
            let weights = (0..shape.iter().product()).map(|place: usize| (place * 7919 % 1009) as f32).collect();
            let input = Tensor::from_vec(weights, shape).unwrap();
            let (tokens, calls) = sample(&gpu, &sampler, &input, 1, &randomness).unwrap();
            assert_eq!(tokens, sampler.sample(&input, &randomness).unwrap().as_slice::<i64>().unwrap());
            calls
        };
        assert_eq!(calls(&[2, 4, 2048]), format!("launch 8 blocks, {} shared bytes\n", 4800 + 4 * 2048));
        assert_eq!(calls(&[2, 131_072]), Job::case());
        assert_eq!(calls(&[1, 131_073]).lines().count(), 1);
        assert!(gpu.workspace_bytes(&sampler, &[512, 131_072])? >= gpu.workspace_bytes(&sampler, &[2, 131_072])?);
        assert_eq!(calls(&[0, 7]), "");
        assert_fails(GpuSampler::new(2), &["no GPU 2 among the 2"]);
        let on_host = Sampler::weights().top_k(&[1][..]);
        assert_fails(
            sample(&gpu, &on_host, &Tensor::from_vec(vec![1f32], &[1])?, 1, &randomness),
            &["top_k is on the host"],
        );
        Ok(())
    });
    let job = job.with("LD_LIBRARY_PATH", library_path(&driver())).with("STAND_IN_LOG", "log");
    job.run(1, temporary().path(), "launch 22 blocks, 25280 shared bytes\n").succeeded();
    // The driver refuses so many blocks at once, and the rows stay whole.
    job.with("STAND_IN_USABLE_SMS", "2")
        .run(1, temporary().path(), "launch 2 blocks, 25280 shared bytes\n")
        .succeeded();
}

/// Logits as a model gives them: a bell with a deviation of 3.
fn random_logits(shape: &[usize]) -> Tensor {
    let mut state = 0u64;
    let logit = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let sum = (state >> 16 & 0xfff) + (state >> 28 & 0xfff) + (state >> 40 & 0xfff) + (state >> 52);
        (sum as f32 - 8190.0) / 788.0
    };
    Tensor::from_vec((0..shape.iter().product()).map(logit).collect(), shape).unwrap()
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn a_call_reads_its_input_few_times() {
    let job = Job::new(|_| {
        let (gpu, plain, randomness) = (GpuSampler::new(0)?, Sampler::logits(1.0), Randomness::new(1));
        let check = |name: &str, sampler: Sampler, input: &Tensor, most: f64| {
            let (tokens, _) = sample(&gpu, &sampler, input, 1, &randomness).unwrap();
            assert_eq!(tokens, sampler.sample(input, &randomness).unwrap().as_slice::<i64>().unwrap());
            let log = fs::read_to_string("log").unwrap();
            let read: f64 = log.rsplit_once("read ").unwrap().1.trim_end_matches(" bytes\n").parse().unwrap();
            let times = read / input.as_bytes().len() as f64;
            println!("{name} of {:?} reads {times:.2} times its input", input.shape());
            assert!((1.0..=most).contains(&times));
        };
        let (long, musicgen) = (random_logits(&[256, 131_072]), random_logits(&[256, 2048]));
        check("top-k and top-p", plain.top_k(50).top_p(0.9), &long, 1.5);
        check("top-p", plain.top_p(0.9), &long, 2.1);
        check("top-k and top-p", plain.top_k(250).top_p(0.9), &musicgen, 1.0);
        let split = random_logits(&[8, 131_072]);
        check("top-k and top-p", plain.top_k(50).top_p(0.9), &split, 1.5);
        check("a plain draw", plain, &split, 2.1);
        check("the greatest", Sampler::logits(0.0), &split, 1.1);
        Ok(())
    });
    let job = job.with("LD_LIBRARY_PATH", library_path(&driver())).with("STAND_IN_LOG", "log");
    print!("{}", job.run(1, temporary().path(), "").succeeded().stdout);
}

#[test]
#[ignore = "needs a C++ compiler: run launch/test"]
fn top_p_is_exact_for_draws_near_its_limit() {
    let job = Job::new(|_| {
        // It is split over blocks that cannot keep it on chip, so a census judges each attempt.
        let (input, randomness) = (random_logits(&[1, 25_000]), Randomness::new(1));
        let sampler = Sampler::logits(8.0).top_p(0.4).draws(400, true);
        let (tokens, _) = sample(&GpuSampler::new(0)?, &sampler, &input, 400, &randomness)?;
        assert_eq!(tokens, sampler.sample(&input, &randomness)?.as_slice::<i64>()?);
        Ok(())
    });
    let job = job.with("LD_LIBRARY_PATH", library_path(&driver())).with("STAND_IN_SMS", "1");
    job.run(1, temporary().path(), "").succeeded();
}

#[test]
fn asking_for_a_gpu_that_is_not_there_is_an_error() {
    let folder = temporary();
    Outcome::of(rankwise_on(1, folder.path(), "doctor --gpu").env("CUDA_VISIBLE_DEVICES", ""))
        .failed(&["rankwise: error: CUDA: "]);
    rankwise(folder.path(), "doctor").succeeded();
}
