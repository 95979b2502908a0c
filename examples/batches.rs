//! The README's example: prints each rank's batches of the `recipe.yaml` that `rankwise init .` writes.

use rankwise::DType;
use rankwise::speech::{Recipe, SpeechLoader};

fn main() -> std::process::ExitCode {
    rankwise::run(|group| {
        let recipe = Recipe::load("recipe.yaml", "train_data")?;
        let mut loader = SpeechLoader::new(&recipe, group, DType::F16)?;
        while let Some(batch) = loader.next_batch()? {
            println!("rank {}: {:?}", group.rank(), batch.speech_to_text.src_tokens);
        }
        Ok(())
    })
}
