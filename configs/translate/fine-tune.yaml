# A pretrained translator, taught to use the sentence before. Its length suits a CPU.
task: fine-tune-translator
backbone: google-t5/t5-small
context: 1
max_tokens: 256
steps: 400
batch: 16
lr: 5e-4
dropout: 0  # It sees few sentences twice.
adam_epsilon: 1e-8
warmup: 20
checkpoint_every: 200
validation_limit: 20
evaluation:
  limit: 5
