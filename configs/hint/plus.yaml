# Beyond the paper: heads that learn, an objective against repetition, and sentences that say something new.
extends: hint/roc
batch: 16
lr: 1e-4
warmup: 20
hint:
  order_weight: 0.2
  similarity_weight: 0.5
  head_rate: 5
  heads_read: means
  negatives: [shuffle]
  unshuffled_weight: 0.1
objectives: [repetition]
repetition:
  weight: 0.05
sampling:
  temperature: 0.75
  rules: [novelty]
