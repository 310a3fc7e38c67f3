# The ablation "w/o Sen": no similarity loss.
extends: hint/post-train
hint:
  similarity_weight: 0
evaluation:
  metrics: [ppl, order-auc]
