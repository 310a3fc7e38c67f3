# A few steps on a pretrained translator, for trying a backbone, a parallel corpus or a cluster quickly.
extends: translate/fine-tune
max_tokens: 64
precision: fp32
steps: 4
batch: 4
lanes: 4
shuffle_window: 16
warmup: 0
log_every: 1
checkpoint_every: 2
validation_limit: 2
evaluation:
  limit: 2
decoding:
  beam: 1
