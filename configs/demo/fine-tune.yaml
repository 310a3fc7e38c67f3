# The demo's second stage. The rate is above the paper's, so that 40 steps give readable stories.
extends: hint/roc
steps: 40
batch: 6
lr: 1e-4
warmup: 3
log_every: 1
checkpoint_every: 20
keep_checkpoints: 1
sampling:
  max_tokens: 96
