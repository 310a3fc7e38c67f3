# The ablation "w/o Sen&Dis": the language-model loss alone.
extends: hint/post-train
hint:
  order_weight: 0
  similarity_weight: 0
evaluation:
  metrics: [ppl]
