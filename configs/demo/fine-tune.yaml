# The demo's second stage: just long enough for readable stories.
extends: hint/plus
steps: 40
batch: 6
warmup: 3
log_every: 1
checkpoint_every: 20
keep_checkpoints: 1
sampling:
  max_tokens: 96
