# A very small random model, for trying a parallel corpus or a cluster quickly.
extends: big-bird/small
random_model:
  width: 32
  layers: 2
  heads: 2
max_tokens: 64
translation:
  vocabulary: 1000
precision: fp32
steps: 20
batch: 8
lanes: 8
shuffle_window: 16
optimizer: adam
lr: 3e-3
weight_decay: 0
warmup: 0
log_every: 1
checkpoint_every: 10
validation_limit: 16
evaluation:
  limit: 4
decoding:
  end_penalty: 0
tuning:
  end_penalties: [0, 1, 2]
  limit: 4
