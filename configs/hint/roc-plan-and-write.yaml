# On ROCStories. Plan&Write (Yao et al., 2019): a keyword for each sentence, then the story.
extends: hint/roc-seq2seq
task: plan-and-write
