# BART-Post's first stage: BART's own objectives, on the books that HINT sees.
extends: hint/post-train-lm
task: denoising
evaluation:
  actors: 0
