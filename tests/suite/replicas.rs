//! Broadcasts, weighted gradients and metrics, on threads and under mpirun.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use rankwise::half::{bf16, f16};
use rankwise::train::{Gradient, GradientSync, average_metrics, broadcast_tensors, expect_same_tensors};
use rankwise::{DType, Group, TensorMut, TensorRef, run_threads};

use crate::support::{Job, assert_fails, temporary};

const ROWS: usize = 7;
/// Past two buckets on three ranks.
const LARGE: usize = 450_001;

/// The mean gradient of some rows, in which that of one row is `row + place % 5`.
fn mean_of(rows: std::ops::Range<usize>, len: usize) -> Vec<f32> {
    let mean = |place| rows.clone().map(|row| (row + place) as f32).sum::<f32>() / rows.len() as f32;
    [0, 1, 2, 3, 4].map(mean).repeat(len.div_ceil(5))[..len].to_vec()
}

#[track_caller]
fn assert_near(found: impl IntoIterator<Item = impl Into<f64>>, expected: &[f32], tolerance: f64) {
    let found: Vec<f64> = found.into_iter().map(Into::into).collect();
    assert_eq!(found.len(), expected.len());
    let far = found
        .iter()
        .zip(expected)
        .find(|&(found, &expected)| (found - f64::from(expected)).abs().total_cmp(&tolerance).is_gt());
    assert_eq!(far, None);
}

/// Slices and micro-batches differ in size, and some are empty, with gradients of NaN.
fn ranks_compute_what_one_would(group: &Group) -> Result<()> {
    let shapes = [(DType::F16, 9), (DType::F32, LARGE), (DType::F64, 70_000), (DType::F32, 0), (DType::BF16, 4)];
    let mut sync = GradientSync::new(group, shapes.map(|(dtype, len)| (format!("{dtype} {len}"), dtype, [len])))?;
    for micro_batches in [1, 3, 1] {
        let edge = |micro: usize| (group.rank() * micro_batches + micro) * ROWS / (group.size() * micro_batches);
        for micro in 0..micro_batches {
            let mean = |len| mean_of(edge(micro)..edge(micro + 1), len).into_iter();
            let (mut halves, mut singles): (Vec<_>, Vec<_>) =
                (mean(9).map(f16::from_f32).collect(), mean(LARGE).collect());
            let (mut doubles, mut brains): (Vec<_>, Vec<_>) =
                (mean(70_000).map(f64::from).collect(), mean(4).map(bf16::from_f32).collect());
            let lent = [
                TensorMut::new(&mut halves, &[9])?,
                TensorMut::new(&mut singles, &[LARGE])?,
                TensorMut::new(&mut doubles, &[70_000])?,
                TensorMut::new::<f32>(&mut [], &[0])?,
                TensorMut::new(&mut brains, &[4])?,
            ];
            let (mut gradients, weight) = (lent.map(Gradient::new), (edge(micro + 1) - edge(micro)) as f64);
            if micro + 1 < micro_batches {
                sync.accumulate(&gradients, weight)?;
                continue;
            }
            assert_eq!(sync.average(&mut gradients, weight)?, ROWS as f64);
            expect_same_tensors(group, [("singles", TensorRef::new(&singles, &[LARGE])?)])?;
            assert_near(singles, &mean_of(0..ROWS, LARGE), 1e-5);
            assert_near(doubles, &mean_of(0..ROWS, 70_000), 1e-6);
            assert_near(halves, &mean_of(0..ROWS, 9), 1e-2);
            assert_near(brains, &mean_of(0..ROWS, 4), 5e-2);
        }
    }
    Ok(())
}

fn lend(values: &mut [Vec<f32>], absent: usize) -> Vec<Gradient<'_>> {
    let lent = values.iter_mut().enumerate().map(|(number, values)| {
        let len = values.len();
        let tensor = TensorMut::new(values, &[len]).unwrap();
        if number == absent { Gradient::absent(tensor) } else { Gradient::new(tensor) }
    });
    lent.collect()
}

/// On three ranks, where the order of a sum shows.
fn overlap_changes_no_bit(group: &Group) -> Result<()> {
    const LENS: [usize; 5] = [300_001, 0, 270_000, 7, 200_000];
    let new_sync = || GradientSync::new(group, LENS.map(|len| (len.to_string(), DType::F32, [len])));
    let (mut eager, mut late, rank) = (new_sync()?, new_sync()?, group.rank());
    // What each rank reports, in order, and the gradient that it lacks. The first of two reports is not final.
    let cases: [[(&[usize], usize); 3]; 6] = [
        [(&[4, 3, 2, 1], 0); 3],
        [(&[4, 3, 2, 1], 0); 3],
        [(&[4, 3, 2, 1], 0), (&[4, 3, 2, 1, 0, 4], 9), (&[4, 3, 2, 1], 2)],
        [(&[0, 1, 2, 3, 4], 9), (&[], 9), (&[2, 2, 0], 4)],
        [(&[4], 9), (&[4, 3, 2, 1, 0], 9), (&[], 9)],
        [(&[4, 3, 2, 1, 0], 9); 3],
    ];
    for (number, case) in cases.iter().enumerate() {
        let ((reports, absent), weight) = (case[rank], ((rank + number) % 4) as f64);
        let values = |len| (0..len).map(|place| 1.0 / (1 + place % 97 + rank + number) as f32).collect::<Vec<_>>();
        let (mut found, mut expected) = (LENS.map(values), LENS.map(values));
        if number == 3 {
            eager.accumulate(&lend(&mut found, 2), 5.0)?;
            late.accumulate(&lend(&mut expected, 2), 5.0)?;
        }
        let mut step = eager.begin(weight)?;
        for (place, &slot) in reports.iter().enumerate() {
            let early = vec![f32::NAN; LENS[slot]];
            let values = if reports[place + 1..].contains(&slot) { &early } else { &found[slot] };
            step.ready(slot, TensorRef::new(values, &[LENS[slot]])?)?;
        }
        assert_fails(step.ready(5, TensorRef::new(&[0f32], &[1])?), &["no parameter 5"]);
        assert_fails(step.ready(3, TensorRef::new(&[0f32], &[1])?), &["the gradient of \"7\""]);
        group.barrier()?;
        if number == 4 {
            continue; // all give the step up
        }
        let (mut ours, mut theirs) = (lend(&mut found, absent), lend(&mut expected, absent));
        assert_eq!(step.finish(&mut ours)?, late.average(&mut theirs, weight)?);
        assert!(ours.iter().map(Gradient::is_present).eq(theirs.iter().map(Gradient::is_present)));
        assert!(found == expected, "case {number}");
    }
    assert_fails(eager.begin(1.0 - rank as f64), &["rank 2", "the weight"]);
    Ok(())
}

#[test]
fn a_step_that_overlaps_gives_the_same_bits() {
    run_threads(3, overlap_changes_no_bit).unwrap();
}

fn three_buckets(group: &Group) -> rankwise::Result<GradientSync> {
    GradientSync::new(group, ["a", "b", "c"].map(|name| (name, DType::F32, [200_000])))
}

#[test]
fn a_step_that_is_given_up_waits_for_its_sums() {
    let given_up = AtomicUsize::new(0);
    let on_rank = |group: &Group| {
        let mut sync = three_buckets(group)?;
        let step = sync.begin(1.0)?;
        std::thread::sleep(Duration::from_millis(200) * group.rank() as u32);
        given_up.fetch_add(1, Ordering::SeqCst);
        drop(step);
        // No sum can end before every rank has started it.
        assert_eq!(given_up.load(Ordering::SeqCst), 2);
        assert_fails(sync.begin(1.0)?.finish(&mut []), &["the number of gradients"]);
        drop(sync);
        Ok(group.barrier()?)
    };
    run_threads(2, on_rank).unwrap();
}

#[test]
fn a_rank_that_fails_in_a_step_does_not_wait_for_ranks_that_wait_for_it() {
    let on_rank = |group: &Group| {
        group.set_deadline(Some(Duration::from_secs(60)));
        let mut sync = three_buckets(group)?;
        let _step = sync.begin(1.0)?;
        anyhow::ensure!(group.rank() == 0, "out of cheese");
        assert_fails(group.barrier(), &["rank 1", "out of cheese"]);
        Ok(())
    };
    let start = std::time::Instant::now();
    assert_fails(run_threads(2, on_rank), &["rank 1", "out of cheese"]);
    assert!(start.elapsed() < Duration::from_secs(50));
}

#[test]
fn any_rank_count_computes_what_one_rank_would() {
    for size in [1, 2, 3, 8] {
        run_threads(size, ranks_compute_what_one_would).unwrap();
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn gradients_are_averaged_under_mpirun() {
    let job = Job::new(|group| ranks_compute_what_one_would(group).and_then(|()| overlap_changes_no_bit(group)));
    job.run(3, temporary().path(), "").succeeded();
}

#[test]
fn a_gradient_may_be_absent_and_halves_do_not_overflow() {
    let on_rank = |group: &Group| {
        let mut sync = GradientSync::new(group, ["some", "none", "large"].map(|name| (name, DType::F16, [])))?;
        let mut values = [8.0, f32::NAN, 60_000.0].map(|value| [f16::from_f32(value)]);
        let [some, none, large] = values.each_mut().map(|value| TensorMut::new(value, &[]).unwrap());
        let some = if group.rank() == 1 { Gradient::new(some) } else { Gradient::absent(some) };
        let mut gradients = [some, Gradient::absent(none), Gradient::new(large)];
        sync.average(&mut gradients, [3000.0, 1000.0][group.rank()])?;
        let present = gradients.each_ref().map(Gradient::is_present);
        assert_eq!(sync.average(&mut gradients[..], 0.0)?, 0.0);
        assert!(!gradients.iter().any(Gradient::is_present));
        Ok((present, values.map(|[value]| value.to_f32())))
    };
    assert_eq!(run_threads(2, on_rank).unwrap(), [([true, false, true], [0.0; 3]); 2]);
    let on_rank = |group: &Group| {
        let (mut sync, mut values) =
            (GradientSync::new(group, [("a", DType::F16, [2])])?, [60_000.0, 8.0].map(f16::from_f32));
        let lent = TensorMut::new(&mut values, &[2])?;
        sync.average(&mut [if group.rank() == 0 { Gradient::absent(lent) } else { Gradient::new(lent) }], 1000.0)?;
        Ok(values.map(f16::to_f32))
    };
    assert_eq!(run_threads(4, on_rank).unwrap(), [[44_992.0, 6.0]; 4]);
}

#[test]
fn ranks_whose_parameters_differ_get_an_error_that_names_one() {
    let on_rank = |group: &Group| {
        let differing = |theirs: &[(&str, DType, usize)]| {
            let ours = [("a", DType::F32, 2), ("b", DType::F32, 3)];
            let list = if group.rank() == 2 { theirs } else { &ours };
            GradientSync::new(group, list.iter().map(|&(name, dtype, len)| (name, dtype, [len])))
        };
        let (a, b) = (("a", DType::F32, 2), ("b", DType::F32, 3));
        assert_fails(
            differing(&[a, ("b", DType::F32, 4)]),
            &["rank 2", "\"b\": expected float32[3], found float32[4]"],
        );
        assert_fails(differing(&[b]), &["rank 2", "it lacks the parameter \"a\""]);
        assert_fails(differing(&[]), &["rank 2", "it lacks the parameter \"a\""]);
        assert_fails(differing(&[a, b, ("c", DType::F32, 1)]), &["rank 0 lacks the parameter \"c\""]);
        assert_fails(differing(&[b, a]), &["place 0: expected \"a\", found \"b\""]);
        assert_fails(differing(&[a, ("b", DType::I64, 3)]), &["rank 2", "the dtype of \"b\""]);

        let (mut sync, mut values) = (GradientSync::new(group, [("a", DType::F32, [2])])?, [0f32; 3]);
        let len = if group.rank() == 1 { 3 } else { 2 };
        let mut gradients = [Gradient::new(TensorMut::new(&mut values[..len], &[len])?)];
        assert_fails(sync.average(&mut gradients, 1.0), &["rank 1", "the gradient of \"a\""]);
        assert_fails(sync.average(&mut [], f64::NAN), &["rank 0", "the weight"]);
        Ok(group.barrier()?)
    };
    run_threads(3, on_rank).unwrap();
}

#[test]
fn a_broadcast_takes_integer_buffers_too() {
    let on_rank = |group: &Group| {
        let (mut weight, mut count) =
            (rankwise::ndarray::Array2::from_elem((2, 2), group.rank() as f32), [group.rank() as i64]);
        assert_fails(expect_same_tensors(group, [("count", TensorRef::new(&count, &[])?)]), &["rank 1", "\"count\""]);
        let name = if group.rank() == 1 { "other" } else { "count" };
        assert_fails(broadcast_tensors(group, [(name, TensorMut::new(&mut count, &[])?)], 0), &["rank 1", "\"count\""]);
        let tensors = [("weight", TensorMut::from_array(&mut weight)?), ("count", TensorMut::new(&mut count, &[])?)];
        broadcast_tensors(group, tensors, 2)?;
        Ok((weight.sum(), count))
    };
    assert_eq!(run_threads(3, on_rank).unwrap(), [(8.0, [2]); 3]);
}

#[test]
fn metrics_are_matched_by_name_and_summed_in_doubles() {
    let on_rank = |group: &Group| {
        assert_fails(average_metrics(group, [("a", 1.0), ("a", 2.0)], 1.0), &["two metrics are named \"a\""]);
        assert!(average_metrics(group, Vec::<(String, f64)>::new(), 1.0)?.is_empty());
        let (metrics, weight): (&[_], _) = match group.rank() {
            0 => (&[("loss", 1e9), ("bleu", 4.0)], 3.0),
            1 => (&[("own", 7.0), ("bleu", 8.0), ("loss", 1e9 + 4.0)], 1.0),
            _ => (&[("loss", f64::NAN), ("idle", 1.0)], 0.0),
        };
        Ok(format!("{:?}", average_metrics(group, metrics.iter().copied(), weight)?))
    };
    assert_eq!(
        run_threads(3, on_rank).unwrap(),
        [r#"{"bleu": 5.0, "idle": NaN, "loss": 1000000001.0, "own": 7.0}"#; 3]
    );
}
