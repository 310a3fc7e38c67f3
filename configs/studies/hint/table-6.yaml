# Guan et al. (2021), Table 6. In the same out as Table 2, it trains nothing.
extends: hint/table-2
title: "HINT's Table 6: ROCStories, validation split"
paper: hint/table-6
systems:
  BART: {fine-tune: hint/roc}
  BART-Post: {post-train: hint/post-train-denoising, fine-tune: hint/roc}
  HINT: {post-train: hint/post-train, fine-tune: hint/roc}
settings:
  split: val
  metrics: [ppl, b-1, lr-2, sr-1, relatedness, order]
