# Fine-tuning on WritingPrompts (section 4.2).
extends: hint/roc
batch: 4
evaluation:
  metrics: [ppl, b-1, b-2, lr-5, sr-10, d-4]
