# A pretrained translator, taught to use the sentence before. About a quarter of an hour on one CPU core.
task: fine-tune-translator
backbone: google-t5/t5-small
context: 1
max_tokens: 256
steps: 300
batch: 16
lr: 3e-4
adam_epsilon: 1e-8
warmup: 10
checkpoint_every: 100
validation_limit: 30
evaluation:
  limit: 5
