# Fine-tuning on ROCStories (section 4.2). With init=POST_TRAINING_RUN this is HINT; without, the BART baseline.
backbone: facebook/bart-base
epochs: 5
batch: 10
lr: 3e-5
adam_epsilon: 1e-6
max_tokens: 512
checkpoint_every: 2000
sampling:
  top_p: 0.9
  temperature: 0.7
