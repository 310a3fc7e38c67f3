# HINT's post-training on books (Guan et al., 2021, section 4.1 and appendix A).
backbone: facebook/bart-base
steps: 100000
batch: 5  # Human texts. Each brings one negative, which makes the paper's 10.
lr: 3e-5
adam_epsilon: 1e-6
max_tokens: 512
hint:
  order_weight: 0.1
  similarity_weight: 0.1
  margin: 0.1
checkpoint_every: 5000
evaluation:
  metrics: [ppl, similarity-r, order-auc]
