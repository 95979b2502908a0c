//! Checkpoints: any rank count, `torch.load`, and damage.

use std::fs;

use rankwise::rng::Generator;
use rankwise::speech::SpeechLoader;
use rankwise::train::{load_checkpoint, save_checkpoint};
use rankwise::{DType, Group, Tensor, Value, run_threads};

use crate::support::{Corpus, assert_fails, epoch, ids, python, temporary};

pub fn state(step: i64, len: usize) -> Value {
    let model = Value::dict([("weight", Tensor::from_vec(vec![step as f32; len], &[len]).unwrap().into())]);
    Value::dict([("step", step.into()), ("model", model), ("generator", Generator::manual_seed(1).state().into())])
}

#[test]
fn a_checkpoint_resumes_on_another_rank_count_and_only_rank_0_needs_the_file() {
    let corpus = Corpus::of(&[20]);
    let recipe = corpus.recipe("fixed_batch_size: 2; shuffle_window: 0");
    let path = |group: &Group| corpus.path(&format!("disk-of-{}/new/checkpoint.pt", group.rank()));
    let rest = |loader: &mut SpeechLoader, group: &Group| {
        let steps = group.all_gather(&epoch(loader).iter().map(|batch| ids([batch])).collect::<Vec<_>>())?;
        Ok((0..steps[0].len())
            .map(|step| steps.iter().flat_map(|rank| rank[step].clone()).collect())
            .collect::<Vec<Vec<_>>>())
    };
    let unbroken = run_threads(2, |group| {
        let mut loader = SpeechLoader::new(&recipe, group, DType::F32)?;
        assert_eq!(load_checkpoint(group, path(group))?, None);
        loader.next_batch()?;
        save_checkpoint(group, path(group), &state(1, 5), Some(&loader.state()?))?;
        rest(&mut loader, group)
    });
    let resumed = run_threads(3, |group| {
        let (mut loader, checkpoint) =
            (SpeechLoader::new(&recipe, group, DType::F32)?, load_checkpoint(group, path(group))?.unwrap());
        assert_eq!(checkpoint.state, state(1, 5));
        loader.restore(&checkpoint.loader.unwrap())?;
        rest(&mut loader, group)
    });
    assert_eq!(resumed.unwrap()[0], unbroken.unwrap()[0]);
    assert!(!corpus.path("disk-of-1").exists());
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn torch_loads_a_checkpoint_with_its_default_settings() {
    let corpus = Corpus::of(&[3]);
    let cursor = corpus.loader("fixed_batch_size: 2").unwrap().state().unwrap();
    save_checkpoint(&Group::solo().unwrap(), corpus.path("checkpoint.pt"), &state(7, 3), Some(&cursor)).unwrap();
    python(corpus.folder(), "training.check_checkpoint");
}

#[test]
fn damage_and_failures_are_errors_on_every_rank() {
    let folder = temporary();
    let path = |name: &str| folder.path().join(name);
    save_checkpoint(&Group::solo().unwrap(), path("whole.pt"), &state(7, 3), None).unwrap();
    fs::write(path("cut.pt"), &fs::read(path("whole.pt")).unwrap()[..3000]).unwrap();
    rankwise::save(path("plain.pt"), &state(7, 3)).unwrap();
    let later = Value::dict([("format_version", 2.into()), ("state", Value::None), ("loader", Value::None)]);
    rankwise::save(path("later.pt"), &later).unwrap();
    let on_rank = |group: &Group| {
        assert_fails(load_checkpoint(group, path("cut.pt")), &["cut.pt"]);
        assert_fails(load_checkpoint(group, path("plain.pt")), &["plain.pt", "not a rankwise checkpoint"]);
        assert_fails(load_checkpoint(group, path("later.pt")), &["format version is 2"]);
        assert_fails(save_checkpoint(group, path("cut.pt/inside.pt"), &Value::None, None), &["rank 0", "cut.pt"]);
        Ok(())
    };
    run_threads(2, on_rank).unwrap();
}
