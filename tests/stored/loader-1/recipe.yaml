train_data:
  data: {path: rows.tsv, root: ../clips}
  outputs:
    audio: waveform
    labels: {type: tokens, model: ../speech-1/spm.model, eos: true}
    speaker: column
  batch_seconds: 0.008
  batch_ranks: 2
  seed: 3
