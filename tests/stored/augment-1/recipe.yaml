train_data:
  data: rows.tsv
  outputs: {audio: waveform, features: {type: fbank, preset: lhotse, dtype: float16}}
  batch_size: 2
  seed: 5
  crop_seconds: 0.036
  crops: by_duration
  augment:
    speed: [0.9, 1.1]
    noise: noise.tsv
    gain_db: [-6, 6]
    spec_augment: {time_warp_factor: 1, max_frames_mask_fraction: 0.8}
