//! The feature `torch`, on the real libtorch. All of it runs on the CPU, and on a GPU too where there is one.

mod in_namespaces;
mod replica;
mod sampling;
mod state;
#[path = "../suite/support/mod.rs"]
mod support;
mod tensors;
mod trainer;

use rankwise::tch::Device;

fn devices() -> Vec<Device> {
    match rankwise::torch::device_for(&rankwise::Group::solo().unwrap()) {
        Device::Cpu => {
            support::say_skipped("the part on a GPU, since there is none");
            vec![Device::Cpu]
        }
        gpu => vec![Device::Cpu, gpu],
    }
}
