train_data:
  data: shard.tar
  batch_size: 1
  index_dir: index
