//! The README's example: prints the shape of each rank's batches of LibriSpeech.

use rankwise::loader::{Corpus, Loader, Settings};

fn main() -> std::process::ExitCode {
    rankwise::run(|group| {
        let mut settings = Settings::new(Corpus::new("LibriSpeech/train-clean-100"));
        settings.batch_seconds = Some(200.0);
        for batch in Loader::new(&settings, group)?.iter() {
            println!("rank {}: {:?}", group.rank(), batch?.tensor("audio")?.shape());
        }
        Ok(())
    })
}
