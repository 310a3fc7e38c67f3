# On WritingPrompts. Seq2Seq: BART's architecture from random weights.
extends: hint/wp
pretrained: false
