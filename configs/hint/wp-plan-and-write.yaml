# On WritingPrompts. Plan&Write (Yao et al., 2019): a keyword for each sentence, then the story.
extends: hint/wp-seq2seq
task: plan-and-write
evaluation:
  metrics: [b-1, b-2, lr-5, sr-10, d-4]
