# The judge of the metric relatedness: human texts against texts with words, phrases or sentences substituted.
task: judge
aspect: relatedness
backbone: FacebookAI/roberta-base
epochs: 2
batch: 16  # Stories. Each comes with its own negative.
micro_batch: 8
lr: 5e-5
warmup: 50
adam_beta2: 0.98
dropout: 0  # Negatives are drawn afresh and the run is short, so it would only cost time.
checkpoint_every: 1000
keep_checkpoints: 1
evaluation:
  actors: 0
