train_data:
  manifest_list: rows
  audio: {audio_root_dir: ../codecs, fbanks_num_mel_bins: 4}
  text_tokenization: {spm_path: spm.model, langtoks: [eng]}
  fixed_batch_size: 1
  batch_ranks: 2
  shuffle_window: 4
  seed: 3
