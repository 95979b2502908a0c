round_robin_by_rows: &usual
  manifest_list: a,b,c.jsonl.gz
  audio: {audio_root_dir: audio, fbanks_num_mel_bins: 8}
  text_tokenization: {spm_path: ../speech-1/spm.model, langtoks: [eng, fra]}
  unit_tokenization: {num_units: 32, langtoks: [eng, fra]}
  fixed_batch_size: 3
  batch_ranks: 2
  shuffle_window: 6
  seed: 3
round_robin_by_tokens:
  <<: *usual
  fixed_batch_size: null
  max_tgt_text_tokens_per_batch: 40
round_robin_by_frames:
  <<: *usual
  fixed_batch_size: null
  max_frames_per_batch: 50
once_by_rows:
  <<: *usual
  mix: once
  shuffle_window: null
once_by_tokens:
  <<: *usual
  mix: once
  shuffle_window: null
  fixed_batch_size: null
  max_tgt_text_tokens_per_batch: 40
once_by_frames:
  <<: *usual
  mix: once
  shuffle_window: null
  fixed_batch_size: null
  max_frames_per_batch: 50
weights_by_rows:
  <<: *usual
  mix: weights
  mix_weights: [1, 2.5, 0.3]
  shuffle_window: 0
weights_by_tokens:
  <<: *usual
  mix: weights
  mix_weights: [1, 2.5, 0.3]
  shuffle_window: 0
  fixed_batch_size: null
  max_tgt_text_tokens_per_batch: 40
weights_by_frames:
  <<: *usual
  mix: weights
  mix_weights: [1, 2.5, 0.3]
  shuffle_window: 0
  fixed_batch_size: null
  max_frames_per_batch: 50
temperature_by_rows:
  <<: *usual
  mix: temperature
  mix_temperature: 2
temperature_by_tokens:
  <<: *usual
  mix: temperature
  mix_temperature: 2
  fixed_batch_size: null
  max_tgt_text_tokens_per_batch: 40
temperature_by_frames:
  <<: *usual
  mix: temperature
  mix_temperature: 2
  fixed_batch_size: null
  max_frames_per_batch: 50
filters:
  <<: *usual
  max_seconds_per_input_audio: 0.15
  max_tgt_text_tokens_per_sample: 12
  max_units_per_sample: 6
no_filters:
  <<: *usual
  max_seconds_per_input_audio: null
  max_tgt_text_tokens_per_sample: null
  max_units_per_sample: null
  seed: 18446744073709551615
column_names:
  <<: *usual
  manifest_list: sheet.csv
  columns: {id: key, audio: clip, text: sentence, units: codes, duration: seconds}
  default_lang: fra
  fixed_batch_size: 1
default_language:
  <<: *usual
  default_lang: eng
  unit_tokenization: null
card:
  <<: *usual
  text_tokenization: {from_model: card.yaml}
  unit_tokenization: {from_model: card.yaml}
features:
  <<: *usual
  audio:
    audio_root_dir: audio
    sample_rate: 8000
    channels: first
    fbanks_num_mel_bins: 5
    fbanks_standardize_audio: false
    fbanks_waveform_scale: 0.1
codecs:
  <<: *usual
  manifest_list: codecs
  audio: {audio_root_dir: ../clips, fbanks_num_mel_bins: 8}
  fixed_batch_size: 1
warmed:
  <<: *usual
  mix: once
  fixed_batch_size: 7
