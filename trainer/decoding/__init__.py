"""Turning a model's predictions into text."""

BATCH_TOKENS = 8192  # Here, where a command's help can read it without importing torch.
