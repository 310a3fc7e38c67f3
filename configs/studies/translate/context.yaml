# What context is worth, and at what speed. Give data=PARALLEL_CORPUS and contrast=SOURCE,TARGET,GROUPS.
title: "Sentence-level, context-aware and insertion translators"
corpora:
  data: {kind: parallel, records: 10000, held_out: 123, tokens: 1000}
phases:
  untrained: {corpus: data, recipe: translate/fine-tune, trains: false}
  fine-tune: {corpus: data, recipe: translate/fine-tune}
  insertion: {corpus: data, recipe: big-bird/plus-pretrained}
systems:
  Stock: {untrained: translate/fine-tune context=0}
  Stock + context: {untrained: translate/fine-tune context=1}
  Fine-tuned: {fine-tune: translate/fine-tune context=0}
  Fine-tuned + context: {fine-tune: translate/fine-tune context=1}
  Big BIRD: {insertion: big-bird/plus-pretrained}
settings:
  baseline: Fine-tuned
  backbone: google-t5/t5-small
  metrics: [bleu, chrf++, term-consistency, contrast, speed]
  keep_checkpoints: 1
scales:
  full:
    seeds: [0, 1, 2]
    fine-tune.steps: 5000
    fine-tune.batch: 64
    fine-tune.checkpoint_every: 500
    insertion.steps: 100000
    insertion.checkpoint_every: 5000
  small:
    evaluation.actors: 0
  tiny:
    precision: fp32
    steps: 2
    batch: 2
    lanes: 2
    validation_limit: 4
    limit: 4
    contrast_limit: 8
    tuning.limit: 2
    tuning.end_penalties: [0]
    evaluation.actors: 0
