//! AdamW with its moments as named tensors. tch's optimizers hide theirs, so they cannot go in a checkpoint.

use rankwise::tch::nn::VarStore;
use rankwise::tch::{Tensor, no_grad};

const LEARNING_RATE: f64 = 3e-3;
const WARM_UP_STEPS: f64 = 10.0;
const BETAS: [f64; 2] = [0.9, 0.98];
const EPSILON: f64 = 1e-6;
const WEIGHT_DECAY: f64 = 0.01;

pub struct AdamW {
    pub moments: VarStore,
    /// Each parameter, and its two moments.
    entries: Vec<(Tensor, [Tensor; 2])>,
}

impl AdamW {
    pub fn new(model: &VarStore) -> Self {
        let moments = VarStore::new(model.device());
        let entry = |(name, parameter): (String, Tensor)| {
            let path = name.split('.').fold(moments.root(), |path, part| path / part);
            let moments = ["exp_avg", "exp_avg_sq"].map(|moment| path.zeros_no_train(moment, &parameter.size()));
            (parameter, moments)
        };
        let entries = model.variables().into_iter().filter(|(_, tensor)| tensor.requires_grad()).map(entry).collect();
        Self { moments, entries }
    }

    /// Takes step number `step`, from 1, and zeroes the gradients.
    pub fn step(&mut self, step: i64) {
        let rate = LEARNING_RATE * (step as f64 / WARM_UP_STEPS).min(1.0);
        let [first_share, second_share] = BETAS.map(|beta| 1.0 - beta.powf(step as f64));
        for (parameter, [mean, square]) in self.entries.iter_mut().filter(|(tensor, _)| tensor.grad().defined()) {
            no_grad(|| {
                let gradient = parameter.grad();
                let _ = (mean.lerp_(&gradient, 1.0 - BETAS[0]), square.lerp_(&gradient.square(), 1.0 - BETAS[1]));
                *parameter *= 1.0 - rate * WEIGHT_DECAY;
                *parameter -= &*mean * (rate / first_share) / ((&*square / second_share).sqrt() + EPSILON);
            });
            parameter.zero_grad();
        }
    }
}
