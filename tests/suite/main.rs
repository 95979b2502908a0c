//! rankwise through its public API and its command. One binary, so that it links once.
//!
//! Tests that need mpirun or Python are ignored by a plain `cargo test`; `launch/test` runs them all.

mod audio;
mod augment;
mod bad_input;
mod batch_cache;
#[cfg(feature = "hdf5")]
mod blocks;
mod checkpoints;
mod command;
mod embedding_cache;
#[cfg(feature = "mpi")]
mod examples;
#[cfg(feature = "hdf5")]
mod faults;
mod first_release;
mod folders;
mod general;
mod general_faults;
#[cfg(feature = "cuda")]
mod gpu;
#[cfg(all(feature = "cuda", feature = "mpi"))]
mod gpu_ranks;
mod limits;
mod loader;
mod manifests;
mod memory;
mod outages;
mod portable;
mod ranks;
mod ranks_mpi;
mod recipes;
mod records;
mod replicas;
mod resume;
mod rng;
mod sampler;
mod sampling;
mod spans;
mod stored;
mod support;
mod tables;
mod tokenizers;
mod torch_files;
mod warm;
