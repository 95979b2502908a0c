//! Tensors both ways, and batches on a device.

use rankwise::DType;
use rankwise::tch::{Device, Kind, Tensor};
use rankwise::torch::{DeviceBatches, from_tch, share_from_tch, share_with_tch, to_tch};

use crate::devices;
use crate::support::{Corpus, assert_fails};

#[test]
fn tensors_cross_with_their_values() {
    let kinds = [
        (Kind::Bool, DType::Bool),
        (Kind::Int16, DType::I16),
        (Kind::Int64, DType::I64),
        (Kind::Half, DType::F16),
        (Kind::BFloat16, DType::BF16),
        (Kind::Float, DType::F32),
        (Kind::ComplexDouble, DType::Complex128),
    ];
    for (device, (kind, dtype)) in devices().into_iter().flat_map(|device| kinds.map(|kind| (device, kind))) {
        let matrix = Tensor::arange(12, (Kind::Int64, device)).view([3, 4]).to_kind(kind);
        for theirs in [matrix.tr(), matrix.narrow(0, 1, 2), matrix.narrow(0, 0, 0), matrix.get(1).get(1)] {
            let ours = from_tch(&theirs).unwrap();
            let back = to_tch(&ours, device).unwrap();
            assert!(back.equal(&theirs) && (back.kind(), back.device(), ours.dtype()) == (kind, device, dtype));
        }
    }
    let floats =
        from_tch(&Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0]).view([2, 2]).tr().set_requires_grad(true)).unwrap();
    assert_eq!(floats.as_slice::<f32>().unwrap(), [1.0, 3.0, 2.0, 4.0]);
    assert_fails(from_tch(&Tensor::new()), &["undefined"]);
    assert_fails(to_tch(&rankwise::Tensor::from_vec(vec![1u64], &[]).unwrap(), Device::Cpu), &["no kind for uint64"]);
}

#[test]
fn shared_tensors_are_not_copied_and_others_are() {
    let theirs = Tensor::from_slice(&[1f32, 2.0]);
    let address = theirs.data_ptr();
    // SAFETY: nothing changes it.
    let ours = unsafe { share_from_tch(&theirs) }.unwrap();
    drop(theirs);
    // SAFETY: it is only read, and ends before `ours`.
    let again = unsafe { share_with_tch(&ours) }.unwrap();
    assert_eq!((again.data_ptr(), again.double_value(&[1])), (address, 2.0));
    assert_ne!(to_tch(&ours, Device::Cpu).unwrap().data_ptr(), address);
}

#[test]
fn the_batch_that_is_sent_ahead_does_not_move_the_cursor() {
    let (corpus, keys) = (Corpus::of(&[9]), "fixed_batch_size: 2; on_bad_row: fail");
    let expected = corpus.batches(keys).unwrap();
    for device in devices() {
        let (mut loader, mut found) = (corpus.loader(keys).unwrap(), Vec::new());
        for taken in [2, 4, 5] {
            let mut batches = DeviceBatches::new(&mut loader, device);
            found.extend(batches.by_ref().take(2).map(|batch| batch.unwrap().try_map(from_tch).unwrap()));
            assert_eq!(batches.loader().state().unwrap().step, taken);
        }
        assert_eq!(found, expected);
        loader.reset();
        assert_eq!(DeviceBatches::new(&mut loader, device).count(), 5);
    }
    std::fs::remove_file(corpus.path("a3.wav")).unwrap();
    let mut loader = corpus.loader(keys).unwrap();
    let outcomes: Vec<_> = DeviceBatches::new(&mut loader, Device::Cpu).map(|batch| batch.is_ok()).collect();
    assert_eq!((outcomes, loader.state().unwrap().step), (vec![true, false], 1));
}
