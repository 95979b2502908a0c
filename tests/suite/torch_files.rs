//! `torch.save` files, both ways with the real torch.

use std::fs;

use rankwise::{Construction, Tensor, Value, load, save};

use crate::support::{assert_fails, python, temporary};

#[test]
#[ignore = "needs Python: run launch/test"]
fn what_torch_saves_is_read_and_written_back_unchanged() {
    let folder = temporary();
    python(folder.path(), "torch_files.write");
    for layout in ["zip", "legacy"] {
        let value = load(folder.path().join(format!("{layout}.pt"))).unwrap();
        let tensor = |name| value.get("views").unwrap().get(name).unwrap().as_tensor().unwrap();
        assert_eq!(tensor("transposed"), &Tensor::from_vec(vec![0i64, 4, 8, 1, 5, 9], &[2, 3]).unwrap());
        assert_eq!(tensor("expanded"), &Tensor::from_vec(vec![7i64; 4], &[2, 2]).unwrap());
        assert_eq!(value.get("dataclass").unwrap().get("title"), Some(&"naïve".into()));
        save(folder.path().join(format!("{layout}.copy.pt")), &value).unwrap();
    }
    python(folder.path(), "torch_files.check_copies");

    let Value::Object(call) = load(folder.path().join("call.pt")).unwrap() else { panic!("an object") };
    assert_eq!((call.name.as_str(), call.construction), ("mkdir", Construction::Call));
    assert!(!std::path::Path::new(call.args[0].as_str().unwrap()).exists());
}

#[test]
fn a_cut_or_flipped_file_is_never_a_wrong_value() {
    let (folder, tensor) = (temporary(), Tensor::from_vec(vec![1.5f32, -2.0, 3.0], &[3]).unwrap());
    let (path, value) = (folder.path().join("state.pt"), Value::dict([("step", 7.into()), ("bias", tensor.into())]));
    save(&path, &value).unwrap();
    let bytes = fs::read(&path).unwrap();
    for place in 0..bytes.len() {
        fs::write(&path, &bytes[..place]).unwrap();
        assert_fails(load(&path), &["state.pt"]);
        let mut flipped = bytes.clone();
        flipped[place] ^= 1 << (place % 8);
        fs::write(&path, flipped).unwrap();
        assert!(load(&path).ok().is_none_or(|found| found == value), "byte {place}");
    }
}
