# A very small random judge, for trying a corpus or a study quickly. Set aspect for the other judges.
extends: judge/relatedness
backbone: random
precision: fp32
steps: 20
batch: 4
lanes: 8
shuffle_window: 16
lr: 1e-3
warmup: 0
log_every: 1
checkpoint_every: 10
validation_limit: 16
evaluation:
  limit: 16
