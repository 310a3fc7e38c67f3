# A very small random model with all three losses, for trying a corpus or a cluster quickly.
backbone: random
precision: fp32
steps: 20
batch: 4
lanes: 8  # Few lanes reach few shards, so the teacher has little to embed.
shuffle_window: 16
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
