# A chat model with adapters and HINT's objectives, for one GPU of 24 GB. Run only with SmolLM2 as backbone, on a CPU.
backbone: Qwen/Qwen3-4B-Instruct-2507  # In bf16, the worker and the evaluation actor take 8 GB each.
lora:
  rank: 16
weights: bf16
activation_checkpointing: true
hint:
  order_weight: 0.1
  similarity_weight: 0.1
max_tokens: 1024
epochs: 2
batch: 8
micro_batch: 4
lr: 2e-4
adam_epsilon: 1e-8
schedule: cosine
warmup: 10
checkpoint_every: 200
patience: 3
validation_limit: 200
evaluation:
  limit: 100
  metrics: [ppl, bpb, lr-2, sr-1, d-4]
