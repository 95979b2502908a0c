//! Trains a small speech-to-text model with tch, on any number of ranks. `launch/train` sets it up and runs it.

mod adamw;
mod evaluate;
mod model;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rankwise::speech::{Recipe, SpeechLoader};
use rankwise::tch::{self, Device, nn::VarStore};
use rankwise::torch::{DeviceBatches, Replica, copy_state, device_for, load_state, state_from_value, state_to_value};
use rankwise::train::{average_metrics, load_checkpoint, save_checkpoint};
use rankwise::{DType, Error, Group, Value};

use self::adamw::AdamW;
use self::evaluate::{evaluate, score};
use self::model::Model;

#[derive(Parser)]
struct Arguments {
    /// A recipe with train_data; its eval_data is used too, if it has any
    #[arg(long, value_name = "FILE")]
    recipe: PathBuf,
    /// Train until this many steps are done, across epochs
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = clap::value_parser!(i64).range(1..))]
    steps: i64,
    /// Save checkpoints in this folder, and go on from the one that it holds
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The steps between checkpoints
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(i64).range(1..))]
    checkpoint_every: i64,
}

/// All that a checkpoint holds, but for the loader's cursor.
struct Trainer {
    variables: VarStore,
    optimizer: AdamW,
    step: i64,
    first_loss: f64,
    loss: f64,
}

impl Trainer {
    fn state(&self) -> Result<Value> {
        let saved = |variables| state_to_value(&copy_state(variables, Device::Cpu, None)?);
        Ok(Value::dict([
            ("model", saved(&self.variables)?),
            ("moments", saved(&self.optimizer.moments)?),
            ("step", self.step.into()),
            ("first_loss", self.first_loss.into()),
            ("loss", self.loss.into()),
        ]))
    }

    fn restore(&mut self, state: &Value) -> Result<()> {
        let [model, moments, step, first_loss, loss] =
            ["model", "moments", "step", "first_loss", "loss"].map(|key| state.get(key));
        let (
            Some(model),
            Some(moments),
            Some(&Value::Int(step)),
            Some(&Value::Float(first)),
            Some(&Value::Float(loss)),
        ) = (model, moments, step, first_loss, loss)
        else {
            anyhow::bail!("the checkpoint is another trainer's");
        };
        load_state(&self.variables, &state_from_value(model, Device::Cpu)?)?;
        load_state(&self.optimizer.moments, &state_from_value(moments, Device::Cpu)?)?;
        (self.step, self.first_loss, self.loss) = (step, first, loss);
        Ok(())
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    rankwise::run(|group| train(&arguments, group))
}

fn train(arguments: &Arguments, group: &Group) -> Result<()> {
    let (device, recipe) = (device_for(group), Recipe::load(&arguments.recipe, "train_data")?);
    let mut loader = SpeechLoader::new(&recipe, group, DType::F16)?;
    let mut held_out = match Recipe::load(&arguments.recipe, "eval_data") {
        Err(Error::File { cause, .. }) if cause.starts_with("there is no section") => None,
        recipe => Some(SpeechLoader::new(&recipe?, group, DType::F16)?),
    };

    tch::manual_seed(0);
    let variables = VarStore::new(device);
    let model =
        Model::new(&variables.root(), recipe.audio.fbanks_num_mel_bins as i64, loader.text_vocabulary().size as i64);
    let mut trainer = Trainer { optimizer: AdamW::new(&variables), variables, step: 0, first_loss: 0.0, loss: 0.0 };
    let path = arguments.checkpoint.as_ref().map(|folder| folder.join("checkpoint.pt"));
    if let Some(checkpoint) = path.as_ref().map(|path| load_checkpoint(group, path)).transpose()?.flatten() {
        loader.restore(&checkpoint.loader.context("the checkpoint has no cursor")?)?;
        trainer.restore(&checkpoint.state)?;
    }
    let mut replica = Replica::new(&trainer.variables, group)?;

    while trainer.step < arguments.steps {
        let (mut batches, mut loss, mut tokens) = (DeviceBatches::new(&mut loader, device), 0.0, 0.0);
        while let Some(batch) = batches.next().transpose()? {
            let own = score(&model, &batch)?;
            (&own.loss / own.tokens.max(1.0)).backward();
            (loss, tokens) = (loss + own.loss.double_value(&[]), tokens + own.tokens);
            if batch.micro_batch + 1 < recipe.micro_batches {
                replica.accumulate(own.tokens)?;
                continue;
            }
            let all_tokens = replica.average_gradients(own.tokens)?;
            trainer.step += 1;
            trainer.optimizer.step(trainer.step);
            trainer.loss = average_metrics(group, [("loss", loss / tokens)], tokens)?["loss"];
            (loss, tokens) = (0.0, 0.0);
            if trainer.step == 1 {
                trainer.first_loss = trainer.loss;
            }
            let (step, is_last) = (trainer.step, trainer.step == arguments.steps);
            if step == 1 || step % arguments.checkpoint_every == 0 || is_last {
                if let Some(path) = &path {
                    save_checkpoint(group, path, &trainer.state()?, Some(&batches.loader().state()?))?;
                }
                if group.rank() == 0 {
                    println!(
                        "step {step}: epoch {}, {all_tokens} tokens, loss {:.4}",
                        batches.loader().epoch(),
                        trainer.loss
                    );
                }
            }
            if is_last {
                break;
            }
        }
        ensure!(loader.state()?.step > 0, "the recipe gives no batch");
        loader.reset();
    }

    replica.expect_in_step()?;
    if let Some(loader) = &mut held_out {
        evaluate(&model, loader, device, group)?;
    }
    if group.rank() == 0 {
        let Trainer { step, first_loss, loss, .. } = trainer;
        let hash = replica.model_hash()?;
        println!("{}", serde_json::json!({"steps": step, "first_loss": first_loss, "loss": loss, "model_hash": hash}));
    }
    Ok(())
}
