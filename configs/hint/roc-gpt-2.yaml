# On ROCStories. The GPT-2 baseline.
extends: hint/roc
backbone: openai-community/gpt2
