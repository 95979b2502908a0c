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

  batch_seconds: BATCH_SECONDS             # padded seconds for each rank; or batch_size, in rows
  batch_ranks: null              # a step holds this many such batches; the default is the rank count
  shuffle: true
  seed: 0

  on_bad_row: skip               # or fail
  cache_dir: null                # a folder that `rankwise warm` wrote, to replay
