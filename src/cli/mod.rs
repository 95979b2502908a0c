//! The `rankwise` command: arguments in, reports out.

mod doctor;
mod gpu;
#[cfg(feature = "hdf5")]
mod merge;
mod progress;
mod recipe;
mod report;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, Parser, Subcommand, ValueEnum};

use self::recipe::{Section, write_recipe};
use self::report::Report;
use crate::comm::{Group, run, run_on};
use crate::loader::{WarmOptions, inspect, scaffold_of, warm, write_portable_index};
use crate::speech::write_sample_corpus;
use crate::tensor::DType;

const READING: &str = "reading the recipe";

const EXAMPLES: &str = "\
Examples:
  rankwise inspect my_audio                    See what a folder of audio holds
  rankwise init run --data my_audio            Write run/recipe.yaml, the loader's settings for it
  rankwise warm run/recipe.yaml --cache cache  Compute an epoch of batches ahead of training";

/// Check, index and cache audio datasets for training. Run it alone, or under mpirun or srun to split the work.
#[derive(Parser)]
#[command(name = "rankwise", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Write a recipe (a YAML file of loader settings) for your corpus, or generate a small corpus to try
    Init {
        /// The folder to write recipe.yaml in; existing files are never overwritten
        dir: PathBuf,
        /// Your corpus: a manifest, a folder, or a pattern of shards. Without it, a sample corpus is generated
        #[arg(long, value_name = "PATH")]
        data: Option<PathBuf>,
    },
    /// Check a recipe or a corpus: usable rows and hours, skipped rows, steps in an epoch, and padding
    Inspect {
        #[command(flatten)]
        recipe: RecipeArguments,
        /// List every row that is left out, with its location and reason
        #[arg(long)]
        skipped: bool,
        /// Write 8 rows here as the model gets them: WAV files, their text, and pictures of their features
        #[arg(long, value_name = "DIR")]
        save: Option<PathBuf>,
    },
    /// Build an index of clip lengths that you can copy anywhere, so that jobs start without scanning the audio
    Index {
        #[command(flatten)]
        recipe: RecipeArguments,
        /// The folder to write, which all ranks must share. To use it, set `index_dir` to it or to a copy
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Compute a recipe's batches ahead of training and save them in a cache. A rerun writes only what is missing
    Warm {
        #[command(flatten)]
        recipe: RecipeArguments,
        /// The cache's folder, which all ranks must share. To train from it, set `cache_dir` to it
        #[arg(long, value_name = "DIR")]
        cache: PathBuf,
        /// How many epochs to write, starting with the first
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        epochs: u32,
        /// The dtype of the features, for SeamlessM4T recipes only [default: f16]
        #[arg(long, value_enum)]
        dtype: Option<FeatureType>,
        /// Replace epochs that were written with other data or settings, and repair damaged ones
        #[arg(long)]
        overwrite: bool,
    },
    /// Merge a folder of HDF5 blocks into one .npy file of float32
    #[cfg(feature = "hdf5")]
    Merge(merge::MergeArguments),
    /// Read all of a cache, a record store or a folder of blocks, and list the damaged or missing files
    Verify {
        /// The folder, or a store's file
        path: PathBuf,
    },
    /// Check the setup: show the launcher, each rank's host and cores, and this build's features
    Doctor {
        /// Also check each rank's GPU: compare every kernel and collective with the CPU, and time it
        #[arg(long)]
        gpu: bool,
    },
}

#[derive(Args)]
struct RecipeArguments {
    /// The recipe's YAML file. `inspect` and `index` also accept the path of a corpus
    recipe: PathBuf,
    /// The top-level key of the recipe to read
    #[arg(long, value_name = "S", default_value = "train_data")]
    section: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum FeatureType {
    F32,
    F16,
    Bf16,
}

impl From<FeatureType> for DType {
    fn from(kind: FeatureType) -> Self {
        match kind {
            FeatureType::F32 => Self::F32,
            FeatureType::F16 => Self::F16,
            FeatureType::Bf16 => Self::BF16,
        }
    }
}

/// The command's `main`.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    run(|group| arguments.run(group))
}

/// The same, on a group that exists. The first of `arguments` is the program's name.
pub(crate) fn main_on(arguments: Vec<std::ffi::OsString>, group: &Group) -> bool {
    let arguments = Arguments::parse_from(arguments);
    run_on(group, |group| arguments.run(group))
}

/// A failure that the report has shown already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Reported(String);

impl Arguments {
    fn run(&self, group: &Group) -> anyhow::Result<()> {
        if group.rank() == 0 {
            progress::show_on(group);
        }
        let outcome = self.execute(group);
        if let (Err(error), true, 0) = (&outcome, self.json, group.rank())
            && !error.is::<Reported>()
        {
            write_out(&serde_json::json!({ "error": format!("{error:#}") }).to_string())?;
        }
        outcome
    }

    fn execute(&self, group: &Group) -> anyhow::Result<()> {
        if let Command::Init { dir, .. } = &self.command {
            crate::io::refuse_url(dir)?;
        }
        match &self.command {
            Command::Init { dir, data: Some(data) } => {
                self.print(group, &group.on_root("init", || group.new_storage()?.run(|| write_recipe(dir, data)))?)
            }
            Command::Init { dir, data: None } => {
                self.print(group, &group.on_root("init", || write_sample_corpus(dir))?)
            }
            Command::Inspect { recipe, skipped, save } => {
                let section = Section::load_or_corpus(&recipe.recipe, &recipe.section);
                let blueprint = group.agree(READING, section.and_then(|section| section.blueprint(None)))?;
                self.print(group, &inspect(blueprint, group, *skipped && group.rank() == 0, save.as_deref())?)
            }
            Command::Index { recipe, out } => {
                let section = Section::load_or_corpus(&recipe.recipe, &recipe.section);
                let blueprint = section.and_then(|section| section.indexed_in(scaffold_of(out)?).blueprint(None));
                self.print(group, &write_portable_index(group.agree(READING, blueprint)?, group, out)?)
            }
            Command::Warm { recipe, cache, epochs, dtype, overwrite } => {
                let section = Section::load_recipe(&recipe.recipe, &recipe.section).map(Section::without_cache);
                let blueprint =
                    group.agree(READING, section.and_then(|section| section.blueprint(dtype.map(DType::from))))?;
                let options = WarmOptions { cache, epochs: (*epochs).into(), overwrite: *overwrite };
                self.print(group, &warm(blueprint, group, &options)?)
            }
            #[cfg(feature = "hdf5")]
            Command::Merge(arguments) => self.print(group, &arguments.run(group)?),
            Command::Verify { path } => self.print(group, &crate::verify::verify(path, group)?),
            Command::Doctor { gpu } => self.print(group, &doctor::examine(group, *gpu)?),
        }
    }

    fn print(&self, group: &Group, report: &impl Report) -> anyhow::Result<()> {
        if group.rank() == 0 {
            write_out(&if self.json { serde_json::to_string_pretty(report)? } else { report.lines().join("\n") })?;
        }
        // A rank that failed before rank 0 had printed could end the job under it.
        group.barrier_as("printing the report")?;
        match report.failure() {
            Some(failure) => bail!(Reported(failure)),
            None => Ok(()),
        }
    }
}

fn write_out(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()), // as under `head`
        result => result.context("cannot print the result"),
    }
}
