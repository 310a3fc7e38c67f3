# Big BIRD from a pretrained translator, which is also its teacher.
task: big-bird
backbone: google-t5/t5-small
distil: google-t5/t5-small
dropout: 0
max_tokens: 192
translation:
  weigh_sentences: true
  tree_temperature: 2
  train_encoder: false
steps: 3000
batch: 12
lr: 1e-3
adam_beta2: 0.98
adam_epsilon: 1e-8
schedule: linear
warmup: 30
clip: 1
log_every: 25
checkpoint_every: 500
validation_limit: 40
evaluation:
  limit: 10
decoding:
  end_penalty: 1
  max_iterations: 16
tuning:
  end_penalties: [0.5, 1, 1.5, 2]
  limit: 10
