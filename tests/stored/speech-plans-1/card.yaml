base: base
model_arch: base_v2
