# On WritingPrompts. Fine-tuning with both objectives: "BART w/ aux" or, with init=POST_TRAINING_RUN, "HINT w/ aux".
extends: hint/wp
hint:
  order_weight: 0.1
  similarity_weight: 0.1
