//! `augment.gain_db`.

/// Nothing is clipped, so samples may pass full scale.
pub(crate) fn amplify(samples: &mut [f32], decibels: f64) {
    let factor = 10f64.powf(decibels / 20.0) as f32;
    samples.iter_mut().for_each(|sample| *sample *= factor);
}
