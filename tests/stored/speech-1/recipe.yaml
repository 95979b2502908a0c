train_data:
  manifest_list: rows
  audio: {audio_root_dir: audio, fbanks_num_mel_bins: 8}
  text_tokenization: {spm_path: spm.model, langtoks: [eng, fra]}
  unit_tokenization: {num_units: 32, langtoks: [eng, fra]}
  max_frames_per_batch: 13
  batch_ranks: 2
  shuffle_window: 4
  seed: 3
  on_bad_row: fail
  cache_dir: cache
