# Li and Chan (2019), Table 1. Give data=PARALLEL_CORPUS.
title: "Big BIRD's Table 1: document translation"
paper: big-bird/table-1
corpora:
  data: {kind: parallel, records: 28000000, held_out: 123, tokens: 1000}
phases:
  train: {corpus: data, recipe: big-bird/wmt19}
systems:
  Insertion Transformer: {train: big-bird/wmt19-baseline}
  Big BIRD: {train: big-bird/wmt19}
settings:
  baseline: Insertion Transformer
  metrics: [bleu, doc-bleu, chrf]
  keep_checkpoints: 1
scales:
  paper:
    seeds: [0, 1, 2]
  small:
    train.recipe: big-bird/small
    evaluation.actors: 0
  tiny:
    train.recipe: tiny/big-bird
    steps: 2
    limit: 4
    evaluation.actors: 0
