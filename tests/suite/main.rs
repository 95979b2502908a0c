//! rankwise through its public API and its command. One binary, so that it links once.
//!
//! Tests that need mpirun or Python are ignored by a plain `cargo test`; `launch/test` runs them all.

mod audio;
mod bad_input;
mod batch_cache;
mod command;
mod loader;
mod ranks;
mod ranks_mpi;
mod resume;
mod stored;
mod support;
mod tokenizers;
mod torch_files;
mod warm;
