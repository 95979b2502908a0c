# A rankwise recipe. Relative paths start at this file's folder.
# An optional key that is absent or null is off.

train_data: &train_data
  # Tab-separated files with the columns audio, raw_tgt_text, tgt_text (units) and tgt_lang,
  # and optionally id and duration. `.tsv` is implied.
  manifest_list: train-eng,train-fra
  manifest_path_prefix: manifests

  audio:
    audio_root_dir: audio      # an audio cell is path, path:offset or path:offset:length
    sample_rate: 16000         # other rates are resampled
    channels: mean             # or first
    fbanks_num_mel_bins: 80
    fbanks_standardize_audio: true
    fbanks_waveform_scale: 32768

  text_tokenization:           # or from_model: seamlessM4T_large, or a card's path
    spm_path: spm.model
    langtoks: [eng, fra]
  unit_tokenization:           # leave it out for speech to text alone
    num_units: 32
    langtoks: [eng, fra]

  # Longer rows are left out.
  max_seconds_per_input_audio: 15
  max_tgt_text_tokens_per_sample: 300
  max_units_per_sample: 1500

  # One rank's batch. The first that is set counts.
  fixed_batch_size: null
  max_frames_per_batch: 1200
  max_tgt_text_tokens_per_batch: null
  # A step holds this many such batches, however many ranks run.
  batch_ranks: 2

  mix: round_robin             # short manifests repeat; or once, weights, temperature
  shuffle_window: 0            # 0 shuffles whole manifests
  seed: 0

  on_bad_row: skip             # or fail
  prefech_batches: 4
  cache_dir: null              # a folder that `rankwise warm` wrote, to replay

eval_data:
  <<: *train_data
  manifest_list: eval-eng,eval-fra
  fixed_batch_size: 8
  mix: once
  shuffle_window: null
  cache_dir: null              # each section needs a folder of its own
