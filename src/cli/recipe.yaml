# A rankwise recipe, for `Loader.from_recipe`. Relative paths start at this file's folder.

train_data:
  # A corpus is a path, or {path, format, root, columns, set, weight}. List several to mix them.
  data:
    - DATA

  # Without outputs, a batch holds `audio` (a waveform), and `text` where the corpus has text.
  # outputs:
  #   input_features: whisper    # or waveform, or {type: fbank, preset: lhotse}
  #   labels: {type: tokens, model: bpe.model, pad: -100}
  #   text: column

  sample_rate: 16000             # other rates are resampled
  channels: mean                 # or first, or 2
  min_seconds: null              # rows outside these are left out, and counted
  max_seconds: null
  crop_seconds: null             # a longer clip gives a random window of this length

  # `rankwise inspect recipe.yaml --save DIR` writes a few rows as the model gets them.
  # augment:
  #   speed: [0.9, 1.0, 1.1]
  #   noise: {data: musan, snr_db: [10, 20], probability: 0.5}
  #   gain_db: [-6, 6]
  #   spec_augment: true         # needs an output of features

  batch_seconds: BATCH_SECONDS             # padded seconds for each rank; or batch_size, in rows
  batch_ranks: null              # a step holds this many such batches; the default is the rank count
  shuffle: true
  seed: 0

  on_bad_row: skip               # or fail
  cache_dir: null                # a folder that `rankwise warm` wrote, to replay
