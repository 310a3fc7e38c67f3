# The demo's first stage: just long enough to show all three losses at work.
extends: hint/post-train
steps: 6
batch: 3
lr: 1e-4
log_every: 1
evaluation:
  actors: 0
