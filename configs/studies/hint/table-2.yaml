# Guan et al. (2021), Table 2. Give data=ROC_CORPUS books=BOOK_CORPUS.
title: "HINT's Table 2: ROCStories"
paper: hint/table-2
corpora:
  data: {kind: stories, records: 88344, held_out: 4909, tokens: 71}
  books: {kind: books, records: 6700000, tokens: 200}
phases:
  post-train: {corpus: books, recipe: hint/post-train}
  fine-tune: {corpus: data, recipe: hint/roc}
  judge: {corpus: data, recipe: judge/relatedness}
systems:
  Seq2Seq: {fine-tune: hint/roc-seq2seq}
  Plan&Write: {fine-tune: hint/roc-plan-and-write}
  GPT-2: {fine-tune: hint/roc-gpt-2}
  BART: {fine-tune: hint/roc}
  BART-MTL: {fine-tune: hint/roc-mtl}
  BART-Post: {post-train: hint/post-train-denoising, fine-tune: hint/roc}
  HINT: {post-train: hint/post-train, fine-tune: hint/roc}
  HINT w/o Sen: {post-train: hint/post-train-no-sen, fine-tune: hint/roc}
  HINT w/o Dis: {post-train: hint/post-train-no-dis, fine-tune: hint/roc}
  HINT w/o Sen&Dis: {post-train: hint/post-train-lm, fine-tune: hint/roc}
  BART w/ aux: {fine-tune: hint/roc-aux}
  HINT w/ aux: {post-train: hint/post-train, fine-tune: hint/roc-aux}
  Golden: {}
settings:
  baseline: BART
  metrics: [ppl, bpb, b-1, b-2, lr-2, sr-1, d-4, relatedness, order]
  keep_checkpoints: 1
scales:
  paper:
    seeds: [0, 1, 2]
  small:
    limit: 1000
    validation_limit: 100
    evaluation.actors: 0
    post-train.steps: 150
    fine-tune.steps: 200
    evaluation.batch: 125
    judge.backbone: distilbert/distilroberta-base
    judge.steps: 450
    judge.validation_limit: 500
  tiny:
    seeds: [0]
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
    gpt-2.fine-tune.backbone: distilbert/distilgpt2
