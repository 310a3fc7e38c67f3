# Big BIRD at the paper's settings: Transformer Base, a window of 1536 tokens, 256 sub-documents and 256 sentences a step.
task: big-bird
backbone: random
random_model:
  width: 512
  layers: 6
  heads: 8
dropout: 0.1
max_tokens: 1536
translation:
  vocabulary: 32000
  sentence_positions: true
steps: 800000
batch: 512
optimizer: sm3  # Keep zero at 0: at the other stages, SM3 has the ranks gather each gradient by itself.
lr: 0.1
momentum: 0.9
schedule: quadratic-warmup
warmup: 10000
clip: 0
log_every: 100
checkpoint_every: 5000
