//! Model state: PyTorch's checkpoints, hashes, copies and swaps.

use rankwise::tch::nn::VarStore;
use rankwise::tch::{Device, Kind, Tensor};
use rankwise::torch::{
    copy_state, from_tch, load_state, model_hash, read_state, state_from_value, state_to_value, swap_state,
};

use crate::devices;
use crate::support::{assert_fails, python, temporary};

#[test]
#[ignore = "needs Python: run launch/test"]
fn a_pytorch_checkpoint_loads_and_has_audiocrafts_hash() {
    let folder = temporary();
    python(folder.path(), "training.write_model");
    let state = read_state(folder.path().join("model.pt"), |key| {
        Some(key.strip_prefix("module.")?.into()).filter(|_| !key.ends_with("position_ids"))
    })
    .unwrap();
    assert_eq!((state.len(), state["1.num_batches_tracked"].kind()), (9, Kind::Int64));
    let parameters = ["0.weight", "0.bias", "1.weight", "1.bias", "2.weight", "2.bias"].map(|name| &state[name]);
    let expected = std::fs::read_to_string(folder.path().join("hash")).unwrap();
    assert_eq!(model_hash(parameters).unwrap(), expected);
    assert_eq!(rankwise::train::model_hash(&parameters.map(|tensor| from_tch(tensor).unwrap())), expected);
    assert_fails(
        read_state(folder.path().join("model.pt"), |key| key.rsplit('.').next().map(String::from)),
        &["model.pt", "named \"weight\""],
    );
}

#[test]
fn a_swap_is_undone_however_it_ends() {
    for device in devices() {
        let variables = VarStore::new(device);
        let weight = variables.root().ones("weight", &[2]);
        let _ = variables.root().add("count", Tensor::from(5i64).to(device), false);
        let sum = || weight.sum(None).double_value(&[]);

        let mut other = copy_state(&variables, Device::Cpu, Some(Kind::Half)).unwrap();
        assert_eq!(
            (other["weight"].kind(), other["count"].kind(), other["weight"].requires_grad()),
            (Kind::Half, Kind::Int64, false)
        );
        *other.get_mut("weight").unwrap() *= 4.0;
        let mut other = state_from_value(&state_to_value(&other).unwrap(), device).unwrap();
        assert_eq!((swap_state(&variables, &other, sum).unwrap(), sum()), (8.0, 2.0));
        let panics = std::panic::AssertUnwindSafe(|| swap_state(&variables, &other, || panic!("inside")));
        assert!(std::panic::catch_unwind(panics).is_err());

        other.insert("count".into(), Tensor::from_slice(&[1i64, 2]));
        assert_fails(swap_state(&variables, &other, sum), &["the shape of \"count\""]);
        other.remove("count");
        assert_fails(load_state(&variables, &other), &["no dense tensor \"count\""]);
        other.insert("extra".into(), Tensor::from(1.0));
        assert_fails(load_state(&variables, &other), &["the state has \"extra\""]);
        assert_eq!(sum(), 2.0);
    }
}
