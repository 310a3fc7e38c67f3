# On WritingPrompts. The GPT-2 baseline.
extends: hint/wp
backbone: openai-community/gpt2
