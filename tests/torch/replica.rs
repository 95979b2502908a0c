//! A `VarStore` on several ranks.

use rankwise::tch::nn::VarStore;
use rankwise::tch::{Device, Kind, Tensor, no_grad};
use rankwise::torch::Replica;
use rankwise::{Group, run_threads};

use crate::devices;
use crate::support::assert_fails;

const ROWS: i64 = 7;

/// Every gradient after one step on seven rows. Only the last row uses `rare`, and none uses `unused`.
fn gradients(group: &Group, micro_batches: i64, device: Device) -> anyhow::Result<Vec<Option<Tensor>>> {
    let (variables, rank, size) = (VarStore::new(device), group.rank() as i64, group.size() as i64);
    let start = |kind| Tensor::arange(6, (Kind::Int64, device)).to_kind(kind).view([2, 3]).tr() + rank;
    let kinds = [
        ("single", Kind::Float),
        ("half", Kind::Half),
        ("double", Kind::Double),
        ("rare", Kind::Float),
        ("unused", Kind::Float),
    ];
    let parameters = kinds.map(|(name, kind)| variables.root().add(name, start(kind), true));
    let count = variables.root().add("count", start(Kind::Int64), false);
    let mut replica = Replica::new(&variables, group)?;
    assert_eq!(count.int64_value(&[0, 1]), 3);
    replica.expect_in_step()?;

    for _step in 0..2 {
        parameters.iter().for_each(|parameter| parameter.shallow_clone().zero_grad());
        let edge = |micro| (rank * micro_batches + micro) * ROWS / (size * micro_batches);
        for micro in 0..micro_batches {
            let (rows, weight) = (edge(micro)..edge(micro + 1), (edge(micro + 1) - edge(micro)) as f64);
            for row in rows {
                for parameter in &parameters[..if row + 1 == ROWS { 4 } else { 3 }] {
                    ((parameter - row).square().sum(Kind::Double) / weight).backward();
                }
            }
            match micro + 1 < micro_batches {
                true => replica.accumulate(weight)?,
                false => assert_eq!(replica.average_gradients(weight)?, ROWS as f64),
            }
        }
    }
    Ok(parameters.iter().map(|parameter| Some(parameter.grad()).filter(Tensor::defined)).collect())
}

#[test]
fn any_rank_count_computes_the_gradients_of_one() {
    for device in devices() {
        let values = Tensor::arange(6, (Kind::Double, device)).view([2, 3]).tr();
        let (common, rare) = ((&values - 3.0) * 2.0, (&values - 6.0) * (2.0 / 7.0));
        for (size, micro_batches) in [(1, 1), (2, 2), (3, 1), (3, 4)] {
            for found in run_threads(size, |group| gradients(group, micro_batches, device)).unwrap() {
                for (found, (expected, tolerance)) in
                    found.iter().zip([(&common, 1e-5), (&common, 2e-2), (&common, 1e-12), (&rare, 1e-6)])
                {
                    assert!(found.as_ref().unwrap().to_kind(Kind::Double).allclose(expected, 0.0, tolerance, false));
                }
                assert!(found[4].as_ref().unwrap().equal(&values.zeros_like().to_kind(Kind::Float)));
            }
        }
    }
}

#[test]
fn replicas_that_differ_are_named() {
    let on_rank = |group: &Group| {
        let variables = VarStore::new(Device::Cpu);
        let (mut bias, mut mean) =
            (variables.root().zeros("bias", &[2]), variables.root().zeros_no_train("mean", &[2]));
        let mut replica = Replica::new(&variables, group)?;
        let _ = no_grad(|| [&mut bias, &mut mean].map(|tensor| tensor.fill_(group.rank() as i64 + 1)));
        replica.broadcast_buffers()?;
        assert_eq!(mean.double_value(&[0]), 1.0);
        assert_fails(replica.expect_in_step(), &["rank 1", "the parameter \"bias\""]);
        assert_fails(replica.average_gradients([5.0, -1.0][group.rank()]), &["rank 1", "the weight"]);
        assert_eq!(replica.average_gradients(1.0)?, 2.0);
        let _ = mean.set_requires_grad(true);
        assert_fails(replica.average_gradients(1.0), &["\"mean\" has been unfrozen"]);
        let _ = variables.root().zeros("head", &[1 + group.rank() as i64]);
        assert_fails(Replica::new(&variables, group), &["rank 1", "\"head\"", "float32[2]"]);
        Ok(())
    };
    run_threads(2, on_rank).unwrap();
}
