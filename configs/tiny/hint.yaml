# A very small random model with all three losses, for trying a corpus or a cluster in a minute.
backbone: random
precision: fp32
steps: 20
batch: 4
lr: 1e-3
hint:
  order_weight: 0.1
  similarity_weight: 0.1
log_every: 1
checkpoint_every: 10
validation_limit: 16
sampling:
  max_tokens: 64
evaluation:
  limit: 16
