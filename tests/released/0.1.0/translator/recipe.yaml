format_version: 1
task: big-bird
data: /srv/lab/parallel
out: /srv/lab/translator
backbone: random
init: null
random_model:
  width: 8
  layers: 1
  heads: 2
dropout: 0.0
max_tokens: 64
hint:
  order_weight: 0.0
  similarity_weight: 0.0
  margin: 0.1
translation:
  vocabulary: 300
  sentence_positions: true
  pre_norm: true
  tree_temperature: 1.0
  document_share: 0.5
teacher: null
cache: null
steps: 30
epochs: 5.0
batch: 8
seed: 0
lanes: 8
shuffle_window: 16
optimizer: adam
lr: 0.03
schedule: linear
warmup: 0
momentum: 0.9
adam_beta2: 0.98
adam_epsilon: 1.0e-08
weight_decay: 0.0
clip: 1.0
cluster: null
workers: 1
threads: 1
device: auto
precision: fp32
zero: 0
micro_batch: null
micro_batch_tokens: 8192
activation_checkpointing: false
log_every: 1
checkpoint_every: 30
keep_checkpoints: 1
validation_limit: 16
evaluation:
  actors: 1
  split: val
  limit: 4
  batch: 32
  metrics:
  - bleu
  - doc-bleu
  - chrf
  - length-ratio
  - repeated-ngrams
  - iterations
  gpus: 0.0
sampling:
  top_p: 0.9
  temperature: 0.7
  max_tokens: 512
  seed: 0
decoding:
  end_penalty: 0.0
  max_iterations: 64
tuning:
  end_penalties:
  - 0.0
  - 1.0
  - 2.0
  limit: 4
tracking:
  enabled: false
  experiment: longloom
deepspeed: null
restarts: 3
wait_for_nodes: 0
peer_timeout: 1800
pretrained: true
baselines:
  classifier_weight: 0.1
  masked_share: 0.3
  mean_span: 3.0
aspect: relatedness
judges:
  relatedness: null
  order: null
