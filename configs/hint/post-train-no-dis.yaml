# The ablation "w/o Dis": no order loss.
extends: hint/post-train
hint:
  order_weight: 0
evaluation:
  metrics: [ppl, similarity-r]
