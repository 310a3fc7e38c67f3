# Each judge of `demo --judges`. The sample is far too small for a good one: this only shows them at work.
extends: judge/relatedness
backbone: distilbert/distilroberta-base
steps: 60
batch: 8
warmup: 6
log_every: 1
