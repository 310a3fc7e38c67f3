# All of 8 billion weights with HINT's objectives, for two nodes of eight 80 GB GPUs. It has not been run.
backbone: Qwen/Qwen3-8B-Base
chat:
  template: false  # It ships one, and was not trained in it.
workers: 16
zero: 3
activation_checkpointing: true
hint:
  order_weight: 0.1
  similarity_weight: 0.1
max_tokens: 8192
epochs: 2
batch: 128
micro_batch: 2
lr: 1e-5
adam_beta2: 0.95
adam_epsilon: 1e-8
schedule: cosine
warmup: 50
checkpoint_every: 500
patience: 3
sampling:
  max_tokens: 2048
evaluation:
  limit: 100
  batch: 8
  metrics: [ppl, bpb, lr-5, sr-10, d-4]
