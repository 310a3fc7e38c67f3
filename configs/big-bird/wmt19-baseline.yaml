# The paper's baseline: the Insertion Transformer, which is Big BIRD without sentence positions.
extends: big-bird/wmt19
translation:
  sentence_positions: false
