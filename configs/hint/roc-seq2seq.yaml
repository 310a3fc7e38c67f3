# On ROCStories. Seq2Seq: BART's architecture from random weights.
extends: hint/roc
pretrained: false
