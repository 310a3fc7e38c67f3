# A model that learns an easy corpus on one CPU core in well under an hour.
extends: big-bird/wmt19
random_model:
  width: 128
  layers: 2
  heads: 4
dropout: 0
max_tokens: 256
translation:
  vocabulary: 3000
  pre_norm: true
steps: 3800
batch: 32
optimizer: muon
lr: 5e-3
weight_decay: 0.05
adam_beta2: 0.98
adam_epsilon: 1e-8
schedule: linear
warmup: 100
clip: 1
log_every: 50
checkpoint_every: 950
decoding:
  end_penalty: 2
