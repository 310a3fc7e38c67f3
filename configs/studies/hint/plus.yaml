# What hint/plus is worth beside its simplest rivals. Give data=STORY_CORPUS.
# Two models are trained for each seed. Rows that differ only in their sampling share one.
title: "Stories that repeat less: hint/plus and its controls"
corpora:
  data: {kind: stories, records: 88344, held_out: 4909, tokens: 71}
phases:
  plain: {corpus: data, recipe: hint/roc}
  plus: {corpus: data, recipe: hint/plus}
  judge: {corpus: data, recipe: judge/relatedness}
systems:  # A run's exported model samples as the first of its rows does.
  Plain: {plain: hint/roc}
  Plain + ban: {plain: hint/roc sampling.rules=no-repeat-ngram=3}
  # The temperature at which its LR-2 equals that of Plus, on validation data.
  Plain + heat: {plain: hint/roc sampling.temperature=1.1}
  Plus: {plus: hint/plus}
  Plus w/o rules: {plus: "hint/plus sampling.rules=[] sampling.temperature=0.7 sampling.top_p=0.9"}
  Plus with ban: {plus: hint/plus sampling.rules=no-repeat-ngram=3 sampling.temperature=0.7 sampling.top_p=0.9}
  Golden: {}
settings:
  baseline: Plus
  metrics:
    - ppl
    - b-1
    - lr-2
    - sr-1
    - sr-1@sentence-transformers/all-mpnet-base-v2
    - d-4
    - self-bleu
    - length
    - relatedness
    - coherence
    - order-auc
    - similarity-r
    - preference
    - speed
  keep_checkpoints: 1
  # The plain model gets the batch and rate of hint/plus, which suit a short run better than the paper's.
  plain.batch: 16
  plain.lr: 1e-4
  plain.warmup: 20
scales:
  full:
    seeds: [0, 1, 2]
  small:
    limit: 1000
    probe_limit: 500
    validation_limit: 100
    evaluation.actors: 0
    evaluation.batch: 125
    plain.steps: 300
    plus.steps: 300
    judge.warmup: 20
    relatedness.judge.steps: 200
    coherence.judge.steps: 400
    judge.validation_limit: 250
  tiny:
    limit: 8
    backbone: random
    precision: fp32
    steps: 2
    batch: 2
    lanes: 2
    shuffle_window: 16
    lr: 1e-3
    log_every: 1
    validation_limit: 4
    evaluation.actors: 0
    sampling.max_tokens: 48
    judge.recipe: tiny/judge
    probe_paraphraser: "google/flan-t5-small::Paraphrase:"
    probe_filter: "null"
