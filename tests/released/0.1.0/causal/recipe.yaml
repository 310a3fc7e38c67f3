format_version: 1
task: hint
data: /srv/lab/corpus
out: /srv/lab/causal
backbone: /srv/lab/gpt2
init: null
random_model:
  width: 32
  layers: 2
  heads: 2
dropout: 0.0
max_tokens: 48
hint:
  order_weight: 0.1
  similarity_weight: 0.1
  margin: 0.1
translation:
  vocabulary: 32000
  sentence_positions: true
  pre_norm: false
  tree_temperature: 1.0
  document_share: 0.5
teacher: sentence-transformers/all-MiniLM-L6-v2
cache: null
steps: 2
epochs: 5.0
batch: 4
seed: 0
lanes: 8
shuffle_window: 16
optimizer: adam
lr: 0.001
schedule: linear
warmup: 0
momentum: 0.9
adam_beta2: 0.999
adam_epsilon: 1.0e-06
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
checkpoint_every: 10
keep_checkpoints: 1
validation_limit: 16
evaluation:
  actors: 1
  split: val
  limit: 16
  batch: 32
  metrics:
  - ppl
  - d-1
  - order
  gpus: 0.0
sampling:
  top_p: 0.9
  temperature: 0.7
  max_tokens: 12
  seed: 0
decoding:
  end_penalty: 0.0
  max_iterations: 64
tuning:
  end_penalties:
  - 0
  - 0.5
  - 1
  - 1.5
  - 2
  - 2.5
  - 3
  - 4
  - 5
  - 7
  limit: 1000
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
  order: /srv/lab/judge
