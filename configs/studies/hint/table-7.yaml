# Guan et al. (2021), Table 7. Two of its rows are Table 2's HINT and HINT w/o Sen.
extends: hint/table-2
title: "HINT's Table 7: the margin of the similarity loss"
paper: hint/table-7
systems:
  Δ=0.01: {post-train: hint/post-train hint.margin=0.01, fine-tune: hint/roc}
  Δ=0.05: {post-train: hint/post-train hint.margin=0.05, fine-tune: hint/roc}
  Δ=0.1: {post-train: hint/post-train, fine-tune: hint/roc}
  Δ=0.2: {post-train: hint/post-train hint.margin=0.2, fine-tune: hint/roc}
  Δ=0.5: {post-train: hint/post-train hint.margin=0.5, fine-tune: hint/roc}
  Δ=1.0: {post-train: hint/post-train-no-sen, fine-tune: hint/roc}
settings:
  baseline: Δ=1.0
  metrics: [ppl, b-1, b-2, lr-2, sr-1, relatedness]
